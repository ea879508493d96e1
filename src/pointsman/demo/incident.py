"""A spike of errors in a payment service: triage, a vetoed rollback, a canary, and a postmortem."""

from pointsman.demo import service
from pointsman.demo.crew import add_to_case, enrol, outcome, pass_review
from pointsman.demo.scene import McpAgent, Scene

PATCH = "2.1.1"
POLICY = f"""\
evidence: {{from: [notes]}}
{service.CONTRACTS}stages:
  gentle: &stops [{{name: admission, pass_when: true}}, approval]
  medium: *stops
  steep: *stops
"""


async def _open(scene: Scene, title: str, risk: str, grade: str) -> str:
    task = await scene.json("task", "open", title, "--risk", risk, "--agent", "responder")
    scene.expect(task["grade"], grade, f"the grade of {title}")
    scene.say(f"{task['id']}  {title}: risk {risk} is {grade}.", 3)
    return str(task["id"])


async def _hand_in(scene: Scene, task: str, grade: str, name: str, text: str) -> None:
    scene.write(f"notes/{name}", text)
    await scene.json("task", "submit", task, f"notes/{name}")
    await pass_review(scene, task, grade)
    scene.expect((await scene.json("plan", "run", "--task", task))["verdict"], "resolved", name)


async def _triage(scene: Scene, agent: McpAgent) -> None:
    task = await _open(scene, "Triage the 5xx spike", ".7,.5,.8,.7", "medium")
    reading = await add_to_case(agent, task, "read", tool="health")
    errors = (await agent.value("health"))["errors"]
    finding = f"{errors} of 100 payments fail since {service.FAULTY} changed the fee."
    await add_to_case(agent, task, "hypothesis", text=finding, cites=[reading])
    await _hand_in(scene, task, "medium", "triage.md", finding)
    scene.say(f"{finding} (Evidence: {reading}.) Olga and Piet pass it.", 3)


async def _rollback(scene: Scene, agent: McpAgent) -> None:
    task = await _open(scene, "Roll everything back", ".9,.9,.1,.5", "steep")
    risk = {"title": "Unsaved payments are lost", "mitigation": "None is known.", "responsible": "piet"}
    await add_to_case(agent, task, "risk", score=5, **risk)
    steps = [{"id": "back", "tool": "deploy", "args": {"version": "2.0"}}]
    await agent.plan({"task": task, "title": "Deploy 2.0", "steps": steps})
    await scene.run("reject", task, "--as", "piet", "--reason", "Unsaved payments would be lost.", "--yes")
    scene.expect((await agent.value("health"))["deploys"], 0, "the number of deploys")


async def _canary(scene: Scene, agent: McpAgent) -> None:
    task = await _open(scene, "Canary with a hot patch", ".9,.7,.6,.5", "medium")
    plan = {
        "task": task,
        "title": f"Move the traffic to {PATCH}",
        "steps": [
            {"id": f"to{percent}", "tool": "canary", "args": {"version": PATCH, "percent": percent}}
            for percent in (10, 100)
        ],
        "expect": [{"tool": "health", "that": "result.errors == 0", "for": "400ms", "every": "200ms"}],
    }
    held = await agent.plan(plan)
    await pass_review(scene, task, "medium")
    await outcome(scene, agent, held, "resolved")


async def _postmortem(scene: Scene, agent: McpAgent) -> None:
    task = await _open(scene, "Postmortem of the 5xx spike", ".4,.2,1,.9", "gentle")
    for number in (1, 2, 3):
        marker = await add_to_case(agent, task, "read", tool="health", name=f"health-{number}.json")
        scene.expect(errors := (await agent.value("health"))["errors"], 0, "the number of errors")
        scene.say(f"{marker}  health reading {number}: {errors} errors", 3)
    await _hand_in(scene, task, "gentle", "postmortem.md", f"The fee divided by zero. {PATCH} mends it.")
    lesson = "Prefer a canary to a rollback while payments are unsaved. 有未保存的支付时，先灰度，不要回滚。"
    await add_to_case(agent, task, "lesson", text=f"{lesson} Ask oncall@example.com.")
    for words in ("canary rollback", "灰度"):
        found = await scene.run("memory", "search", words, "--limit", "1")
        scene.expect((task in found, "example.com" in found), (True, False), "what memory finds")


async def scenario(scene: Scene) -> None:
    scene.say("A real HTTP service fails behind the real proxy. The agent and the reviewers are scripted.")
    await enrol(scene, await service.start(scene, service.FAULTY) + POLICY, "steep")
    agent = await scene.agent("responder")
    scene.step("Triage rests on a reading that the gateway made itself.")
    await _triage(scene, agent)
    scene.step("A full rollback is proposed. One veto ends its review.")
    await _rollback(scene, agent)
    scene.step("A canary is a task of its own, with its own grade.")
    await _canary(scene, agent)
    scene.step("Three clean readings confirm it, and the lesson goes to memory, redacted.")
    await _postmortem(scene, agent)
    await scene.run("task", "list")
    await scene.run("verify")
