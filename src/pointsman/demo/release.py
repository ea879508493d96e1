"""Releases of a real HTTP service: low risk, high risk, a failed health gate, and an unknown outcome."""

from pointsman.demo import service
from pointsman.demo.crew import enrol, outcome, pass_review
from pointsman.demo.scene import Heard, McpAgent, Scene

POLICY = f"""\
default: allow
{service.CONTRACTS}rules:
  - {{tool: deploy, when: has(context.migration), then: medium, reason: It migrates the database.}}
"""


async def _release(agent: McpAgent, version: str, **context: bool) -> Heard:
    healthy = f"result.version == '{version}' && result.errors == 0"
    plan = {
        "title": f"Release {version}",
        "context": context,
        "steps": [{"id": "deploy", "tool": "deploy", "args": {"version": version}}],
        "expect": [{"tool": "health", "that": healthy, "within": "500ms", "for": "300ms", "every": "100ms"}],
    }
    return await agent.plan(plan)


async def _expect_serving(scene: Scene, agent: McpAgent, version: str, deploys: int) -> None:
    health = await agent.value("health")
    scene.expect((health["version"], health["deploys"]), (version, deploys), "what the service reports")
    scene.say(
        f"The service runs {version}; {health['errors']} of 100 trial payments fail. Deploys: {deploys}.", 3
    )


async def scenario(scene: Scene) -> None:
    scene.say("A real HTTP service runs behind the real proxy. The agent and the reviewers are scripted.")
    scene.say("Each plan deploys a version, which must then be healthy and stay so. The policy:")
    scene.say(POLICY, 3)
    await enrol(scene, await service.start(scene, "1.0") + POLICY, "medium")
    agent = await scene.agent("releaser")

    scene.step("Low risk: it goes out at once.")
    await outcome(scene, agent, await _release(agent, "1.1"), "resolved")
    await _expect_serving(scene, agent, "1.1", 1)

    scene.step("High risk: an owner and a professional must both sign.")
    held = await _release(agent, "2.0", migration=True)
    await scene.run("show", held.id)
    await _expect_serving(scene, agent, "1.1", 1)
    await pass_review(scene, held.id, "medium")
    await outcome(scene, agent, held, "resolved")
    await _expect_serving(scene, agent, "2.0", 2)

    scene.step(
        f"{service.FAULTY} deploys well and fails its health gate, so the previous version is restored."
    )
    await outcome(scene, agent, await _release(agent, service.FAULTY), "rolled_back")
    await _expect_serving(scene, agent, "2.0", 4)

    scene.step(
        "The connection drops during a deploy. The plan stops: no second deploy, and no undo on a guess."
    )
    await outcome(scene, agent, await _release(agent, service.SILENT), "blocked")
    await _expect_serving(scene, agent, service.SILENT, 5)
    await scene.run("pending")
    await scene.run("verify")
