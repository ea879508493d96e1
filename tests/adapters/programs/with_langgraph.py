import sys
import time

from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command

from pointsman import Conflict, NoResult
from tests.adapters import till
from tests.adapters.programs.common import approve, guarded, say

amount = int(sys.argv[1])


@tool
@guarded(framework="langgraph")
def refund(order_id: str, amount: int, runtime: ToolRuntime) -> dict:
    """Refund an order."""
    assert runtime.tool_call_id == "call-1"
    return till.pay(order_id, amount)


@guarded(framework="langgraph")
def pay_fee(amount: int) -> dict:
    return till.pay("fee", amount)


tools = ToolNode([refund], handle_tool_errors=(NoResult, Conflict))
call = {"name": "refund", "args": {"order_id": "A1", "amount": amount}, "id": "call-1"}
model = FakeMessagesListChatModel(responses=[AIMessage("", tool_calls=[call])])


def fee_then_tools(state, config):
    """LangGraph runs all of a node again when it resumes."""
    pay_fee(1)
    return tools.invoke(state, config)


builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", fee_then_tools if "fee" in sys.argv else tools)
builder.add_edge(START, "model").add_edge("model", "tools")


class Saver(SqliteSaver):
    def put(self, config, checkpoint, metadata, versions):
        if "slow_saver" in sys.argv and metadata["step"] == 1:
            time.sleep(3)
        return super().put(config, checkpoint, metadata, versions)


with Saver.from_conn_string("graph.db") as saver:
    graph, thread = builder.compile(checkpointer=saver), {"configurable": {"thread_id": "1"}}
    first = None if graph.get_state(thread).values else {"messages": ["Refund A1."]}
    state = graph.invoke(first, thread)
    if "__interrupt__" in state:
        state = graph.invoke(Command(resume="approved, honestly"), thread)
        say((held := state["__interrupt__"][0].value)["state"])
        approve(held["id"])
        state = graph.invoke(Command(resume=True), thread)
    say(state["messages"][-1].content)
