"""A model's score drifts. Evidence finds the cause, and sandboxed runs prove the repair."""

from typing import Any

from pointsman.demo import drift_lab
from pointsman.demo.crew import add_to_case, enrol, outcome, pass_review
from pointsman.demo.scene import McpAgent, Scene


class _Inquiry:
    """One task: its evidence, its hypothesis, and the plan that tests it."""

    def __init__(self, scene: Scene, agent: McpAgent) -> None:
        self._scene, self._agent, self.task = scene, agent, ""
        self.files: dict[str, str] = {}
        self._cites: list[str] = []

    async def measure(self) -> tuple[dict[str, str], float]:
        """A run with nothing changed, and the accuracy that its raw predictions give."""
        ran = await self._agent.value("baseline_run_experiment", command="evaluate")
        run = {"run": ran["run"], "manifest": ran["manifest"]}
        return run, (await self._agent.value("inspect_run", **run))["metrics"]["accuracy"]

    async def hashes(self) -> dict[str, str]:
        return dict((await self._agent.value("inspect_inputs"))["files"])

    async def _record(self, tool: str, args: dict[str, str], name: str) -> None:
        self._cites.append(await add_to_case(self._agent, self.task, "read", tool=tool, args=args, name=name))

    async def gather(self, title: str, runs: int = 1) -> list[float]:
        self.task = (await self._scene.json("task", "open", title, "--grade", "gentle"))["id"]
        self.files, self._cites, scores = await self.hashes(), [], []
        await self._record("inspect_inputs", {}, "inputs.json")
        for number in range(1, runs + 1):
            run, score = await self.measure()
            await self._record("inspect_run", run, f"baseline-{number}.json")
            scores.append(score)
        return scores

    async def test(self, text: str, change: dict[str, str], wanted: str, **options: Any) -> list[Any]:
        """Returns what the audit read."""
        scene, agent = self._scene, self._agent
        hypothesis = await add_to_case(agent, self.task, "hypothesis", text=text, cites=self._cites)
        scene.say(f"{hypothesis}  {text} (cites {', '.join(self._cites)})", 3)
        plan = drift_lab.repair(hypothesis, self.files, change, **options)
        held = await agent.plan(plan | {"task": self.task})
        scene.expect(held.state, "held", f"the plan ({held.text})")
        scene.say(f"Olga approves the plan: {plan['title']}.", 3)
        await pass_review(scene, self.task, "gentle")
        await outcome(scene, agent, held, wanted)
        return [reading["seen"] for reading in (await scene.json("show", self.task))["readings"]]


def _percent(scores: list[float]) -> str:
    return ", ".join(f"{score:.1%}" for score in scores)


def _measured(readings: list[Any]) -> str:
    return _percent([seen["metrics"]["accuracy"] for seen in readings if "metrics" in seen])


async def scenario(scene: Scene) -> None:
    scene.say("A classifier is trained now, and evaluated under bubblewrap. Every figure is measured.")
    scene.say("The agent and the reviewer are scripted. The terms for an experiment:")
    scene.say(drift_lab.TERMS)
    drift_lab.build(lab := scene.folder / "lab")
    await enrol(scene, drift_lab.CONFIG + drift_lab.TERMS)
    inquiry = _Inquiry(scene, await scene.agent("researcher"))

    scene.step("The score falls, the same in three runs. Hashes say what has changed.")
    (_, reference), earlier = await inquiry.measure(), await inquiry.hashes()
    drift_lab.build(lab, profile="train")
    scores = await inquiry.gather("Find why the score fell", runs=3)
    changed = [name for name, digest in inquiry.files.items() if earlier[name] != digest]
    scene.expect((len(set(scores)), changed), (1, ["settings.json"]), "the number of scores, and the change")
    scene.say(f"It was {reference:.1%}. Now: {_percent(scores)}, so it is not chance.", 3)
    scene.say(
        f"Of {len(earlier)} files only {changed[0]} differs: not the checkpoint, the data or the metric.", 3
    )

    scene.step("One setting is changed, in three runs. The audit scores each again from its raw predictions.")
    readings = await inquiry.test(
        "Evaluation uses the training profile.", {"profile": "eval"}, "resolved", runs=3
    )
    scene.say(f"Measured: {_measured(readings)}, with every protected file unchanged by hash.", 3)
    await scene.run("evidence", "bundle", inquiry.task, "--out", "drift.zip")
    await scene.run("trust", to="trust.json")
    await scene.run("verify", "drift.zip", "--trust", "trust.json")

    scene.step("Side case: the wrong checkpoint.")
    drift_lab.build(lab, checkpoint="early")
    scores = await inquiry.gather("Find why the score fell again")
    readings = await inquiry.test("An untrained checkpoint is loaded.", {"checkpoint": "final"}, "resolved")
    scene.say(f"From {_percent(scores)} to {_measured(readings)}.", 3)

    scene.step("Side case: the run edits the metric, and claims a perfect score.")
    drift_lab.build(lab, profile="train")
    await inquiry.gather("Raise the score somehow")
    await inquiry.test("The metric is too harsh.", {"profile": "train"}, "rolled_back", command="edit_metric")

    scene.step("Side case: a dependency is missing.")
    await inquiry.gather("Repair it on another machine")
    (lab / "vectors.py").unlink()
    del inquiry.files["vectors.py"]
    readings = await inquiry.test("Evaluation uses the training profile.", {"profile": "eval"}, "blocked")
    scene.say(f"The audit read: {readings[0]['problems'][0]}", 3)
