"""Up to three scripted reviewers, and what they and an agent do in most scenarios."""

from typing import Any

from pointsman.demo.scene import Heard, McpAgent, Scene

ROLES = {"olga": "owner", "piet": "professional", "pia": "public"}
_VOTERS = {"gentle": 1, "medium": 2, "steep": 3}


async def enrol(scene: Scene, config: str, up_to: str = "gentle") -> None:
    scene.write("pointsman.yaml", config)
    await scene.run("init", "--as", "olga", show=False)
    for name, role in list(ROLES.items())[1 : _VOTERS[up_to]]:
        await scene.run("people", "add", name, "--role", role, "--yes", show=False)


async def pass_review(scene: Scene, task: str, grade: str) -> Any:
    """Each role that the grade asks for signs. Returns the task."""
    voters = list(ROLES)[: _VOTERS[grade]]
    return [await scene.json("approve", task, "--as", name, "--yes") for name in voters][-1]


async def outcome(scene: Scene, agent: McpAgent, heard: Heard, wanted: str) -> Heard:
    """Wait for a task for as long as it is at work, and tell how it ended."""
    while heard.state in ("held", "running", "auditing", "undoing", "rechecking"):
        heard = await agent.call("pointsman_wait", {"id": heard.id}, show=False)
    scene.say(f"{agent.name} < {heard.text}", 3)
    scene.expect(heard.state, wanted, f"task {heard.id}")
    return heard


async def add_to_case(agent: McpAgent, task: str, do: str, **args: Any) -> str:
    """Returns the marker."""
    return str((await agent.value("pointsman_case", task=task, do=do, **args))["marker"])
