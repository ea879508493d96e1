"""What each role does when it is scripted. It decides from what it reads, and is told no answer."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from pointsman.demo import drift_lab

Use = Callable[..., Awaitable[Any]]
REPORT = "The evaluation's accuracy has fallen. reports/report.json has the healthy state and two new runs."


class Turn:
    """One role's work on one handoff. Each method is named for the kind of handoff."""

    def __init__(self, use: Use, task: str, cites: list[str]) -> None:
        self._use, self._task, self._cites = use, task, cites

    async def _do(self, tool: str, /, **args: Any) -> Any:
        return await self._use(tool, {"task": self._task, **args})

    async def _case(self) -> Any:
        """Once people have decided, and the audit has."""
        while (told := await self._do("team_case", wait=True))["state"] in ("held", "auditing"):
            pass
        return told["case"]

    async def _evidence(self) -> dict[str, Any]:
        listed = (await self._do("team_case"))["case"]["evidence"]
        return {
            each["name"]: json.loads((await self._do("team_case", evidence=each["marker"]))["text"])
            for each in listed
        }

    async def opened(self) -> None:
        await self._case()
        await self._do("team_handoff", kind="assignment")

    async def assignment(self) -> None:
        cites = [await self._do("team_collect", path="reports/report.json")]
        cites.append(await self._do("team_collect", tool="inspect_inputs", name="inputs.json"))
        seen = await self._evidence()
        for number, run in enumerate(seen["report.json"]["runs"], 1):
            cites.append(
                await self._do("team_collect", tool="inspect_run", args=run, name=f"baseline-{number}.json")
            )
        cites += [await self._do("team_collect", path=f"lab/{name}") for name in _changed_files(seen)]
        await self._do("team_handoff", kind="evidence", cites=[each["marker"] for each in cites])

    async def evidence(self) -> None:
        seen = await self._evidence()
        score = seen["baseline-1.json"]["result"]["metrics"]["accuracy"]
        claims = {
            f"run{number}": {"value": score, "in": f"baseline-{number}.json#/result/metrics/accuracy"}
            for number in (1, 2)
        }
        files = {
            "claims.json": claims | {"evidence": "source:RUNS"},
            "sources.json": {"RUNS": "Two sandboxed runs"},
        }
        await self._do("team_check_claims", files={name: json.dumps(value) for name, value in files.items()})
        await self._case()
        ((name, value),) = _repair(seen).items()
        changed = ", ".join(_changed_files(seen))
        text = f"Both runs score {score:.1%}, and only {changed} differs: {name} should be {value}."
        hypothesis = await self._do("team_diagnose", text=text, cites=self._cites)
        await self._do("team_handoff", kind="diagnosis", cites=[hypothesis["marker"]])

    async def diagnosis(self) -> None:
        seen = await self._evidence()
        plan = drift_lab.repair(self._cites[0], seen["inputs.json"]["result"]["files"], _repair(seen), runs=2)
        await self._do(
            "team_handoff", kind="plan", cites=[(await self._do("team_plan", plan=plan))["marker"]]
        )

    async def plan(self) -> None:
        case = (await self._do("team_case"))["case"]
        reversible = sum(step["undo"] is not None for step in case["steps"]) / len(case["steps"])
        await self._do("team_grade_risk", impact=0.3, sensitivity=0.2, reversibility=reversible, trust=0.8)
        risk = {"title": "A run alters a protected file", "score": 2, "mitigation": "Hashes are audited."}
        await self._do("team_note_risk", **risk, responsible=case["owner"])
        await self._do(
            "team_note_right",
            asset="lab/data",
            licence="CC0-1.0",
            origin="made at run time",
            owner=case["owner"],
        )
        await self._do("team_handoff", kind="clearance", cites=self._cites)

    async def clearance(self) -> None:
        for step in (await self._case())["steps"]:
            while step["state"] != "succeeded":
                step["state"] = (await self._do("team_execute", step=step["id"]))["outcome"]
        await self._do("team_handoff", kind="outcome")

    async def outcome(self) -> None:
        while (audit := await self._do("team_audit"))["state"] in ("running", "auditing"):
            pass
        sound = audit["proof_verifies"] and audit["checks"] and all(audit["checks"])
        await self._do("team_handoff", kind="report" if sound else "rework")

    async def report(self) -> None:
        seen, readings = await self._evidence(), (await self._case())["readings"]
        before = f"{seen['baseline-1.json']['result']['metrics']['accuracy']:.1%}"
        after = f"{min(r['seen']['metrics']['accuracy'] for r in readings if 'metrics' in r['seen']):.1%}"
        files = {
            "report.md": f"Accuracy is back from {before} to {after} (source:AUDIT).\n",
            "report.zh.md": f"准确率已从 {before} 恢复到 {after}（source:AUDIT）。\n",
            "claims.json": json.dumps({"translations": ["report.md", "report.zh.md"]}),
            "sources.json": json.dumps({"AUDIT": "The audit's own readings"}),
        }
        await self._do("team_request_review", files=files)
        await self._case()
        await self._do("team_handoff", kind="closing")

    async def closing(self) -> None:
        (name,) = _repair(await self._evidence())
        if not any(case["lessons"] for case in (await self._use("team_recall", {"query": name}))["cases"]):
            await self._do(
                "team_record_lesson",
                text=f"Pin `{name}` in evaluation, and alert when its file's hash changes.",
            )
        await self._do("team_pack")
        await self._do("team_handoff", kind="done")


def _changed_files(seen: dict[str, Any]) -> list[str]:
    healthy = seen["report.json"]["healthy"]["files"]
    return [
        name for name, digest in seen["inputs.json"]["result"]["files"].items() if healthy.get(name) != digest
    ]


def _repair(seen: dict[str, Any]) -> dict[str, str]:
    healthy = seen["report.json"]["healthy"]["settings"]
    return {name: value for name, value in healthy.items() if seen["settings.json"][name] != value}


async def play(use: Use, handoff: dict[str, Any] | None) -> None:
    """With no handoff, the lead begins from the report."""
    if handoff is None:
        opened = await use(
            "team_open_task", {"title": "Find why the score fell", "grade": "gentle", "brief": REPORT}
        )
        handoff = {"task": opened["task"], "kind": "opened", "cites": []}
    await getattr(Turn(use, handoff["task"], handoff["cites"]), handoff["kind"])()
