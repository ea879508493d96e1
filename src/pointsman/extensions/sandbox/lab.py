"""The sandbox's four tools: look at the inputs, run, inspect a run from its raw files, and discard it."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import uuid
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import AsyncFileLock
from msgspec.structs import replace

from pointsman.extensions.sandbox.jail import Jail, plain_files
from pointsman.extensions.sandbox.settings import SandboxSpec
from pointsman.rules.canonical import canonical, parse_json, sha256
from pointsman.rules.errors import BadInput, Refused
from pointsman.rules.text import millis, suggestion
from pointsman.rules.tools import Reply
from pointsman.upstreams.python import PythonTool
from pointsman.upstreams.registry import UpstreamStart

MANIFEST, RESULT, DISCARDED = "manifest.json", "result.json", "discarded"
_RUN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
Hashes = dict[str, str]


def _hashes(folder: Path) -> Hashes:
    hashes = {}
    for name, fd, _ in plain_files(folder) if folder.is_dir() else ():
        with open(fd, "rb", closefd=False) as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def _change_times(folder: Path) -> dict[str, int]:
    return {name: status.st_ctime_ns for name, _, status in plain_files(folder)}


def _differing(wanted: Hashes, found: Hashes) -> list[str]:
    return sorted(name for name, digest in wanted.items() if found.get(name) != digest.lower())


def _metrics(path: Path) -> dict[str, Any] | None:
    try:
        canonical(value := parse_json(path.read_bytes()))
    except (OSError, BadInput):
        return None
    return value if isinstance(value, dict) else None


def _keep(scratch: Path, folder: Path, result: dict[str, Any]) -> None:
    """The manifest is written last, so a run that has one is whole."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, fd, _ in plain_files(scratch):
        if not name.startswith("inputs/") and name.isprintable():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(fd, "rb", closefd=False) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
    (folder / RESULT).write_text(json.dumps(result, indent=2), "utf-8")
    (unfinished := folder.with_suffix(".part")).write_text(json.dumps(_hashes(folder), indent=2), "utf-8")
    os.replace(unfinished, folder / MANIFEST)


class Lab:
    def __init__(self, spec: SandboxSpec, folder: Path) -> None:
        self._spec, self._seconds = spec, millis(spec.time_limit) / 1000
        self._inputs, self._runs = (folder / spec.inputs).resolve(), (folder / spec.runs).resolve()
        if not self._inputs.is_dir():
            raise BadInput(f"there is no folder {self._inputs}. Check `inputs`.")
        if any(path.is_relative_to(self._inputs) for path in (self._runs, folder.resolve() / ".pointsman")):
            raise BadInput(
                "`inputs` holds the runs or the gateway's keys. Give the inputs a folder of their own."
            )
        if relative := [path for path in spec.mounts if not os.path.isabs(path)]:
            raise BadInput(f"the mount `{relative[0]}` must be an absolute path.")

    def _guarded(self, names: set[str], protected: Hashes) -> set[str]:
        return {*protected, *(n for n in names if any(fnmatchcase(n, glob) for glob in self._spec.protected))}

    def _folder(self, run: str) -> Path:
        if not _RUN.fullmatch(run):
            raise BadInput("That is not a run's ID.")
        return self._runs / run

    async def inspect_inputs(self, protected: Hashes | None = None) -> dict[str, Any]:
        """The SHA-256 of each input, and what stands in the way of a run that protects these hashes."""
        async with Jail.open(self._spec, self._inputs, {}) as jail:
            files = await asyncio.to_thread(_hashes, jail.folder / "inputs")
            problems = [
                f"{name} does not have the planned hash." for name in _differing(protected or {}, files)
            ]
            if self._spec.ready and (problem := (await jail.run(self._spec.ready, self._seconds)).problem):
                problems.append(f"The sandbox is not ready. {problem}")
        return {"files": files, "problems": problems}

    async def run_experiment(
        self,
        command: str,
        change: dict[str, Any] | None = None,
        protected: Hashes | None = None,
        seconds: float | None = None,
        key: str = "",
    ) -> dict[str, Any]:
        """Run a listed command in a copy of the inputs. It finds `change` in /change.json.

        `protected` gives the SHA-256 of files that must stay as they are. `seconds` is its budget.
        """
        spec, change, protected = self._spec, change or {}, protected or {}
        if command not in spec.commands:
            raise Refused(f"That command is not listed. {suggestion(command, spec.commands)}")
        if unknown := sorted(change.keys() - spec.variables):
            raise Refused(f"`{unknown[0]}` is not a variable. {suggestion(unknown[0], spec.variables)}")
        if seconds is not None and not 0 < seconds <= self._seconds:
            raise Refused(f"A run may have up to {self._seconds:g} seconds.")
        folder = self._folder(key or str(uuid.uuid4()))
        self._runs.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(folder.with_suffix(".lock")):  # the same key is the same run
            if not (folder / MANIFEST).exists():
                await self._run(folder, command, change, protected, seconds or self._seconds)
        result = json.loads((folder / RESULT).read_bytes())
        if result["problem"]:
            raise Refused(f"Run {folder.name} failed. {result['problem']}")
        return {
            "run": folder.name,
            "manifest": sha256((folder / MANIFEST).read_bytes()),
            "seconds": result["seconds"],
            "claimed": _metrics(folder / "out/metrics.json") or {},
        }

    async def _run(
        self, folder: Path, command: str, change: dict[str, Any], protected: Hashes, seconds: float
    ) -> None:
        async with Jail.open(self._spec, self._inputs, change) as jail:
            inputs = await asyncio.to_thread(_hashes, jail.folder / "inputs")
            if differing := _differing(protected, inputs):
                raise Refused(f"Nothing was run: {differing[0]} does not have the planned hash.")
            before = await asyncio.to_thread(_change_times, jail.folder / "work")
            ending = await jail.run(self._spec.commands[command], seconds)
            after = await asyncio.to_thread(_change_times, jail.folder / "work")
            result = {
                "format": "pointsman.run/1",
                "command": command,
                "change": change,
                "protected": protected,
                "inputs": inputs,
                "written": sorted(name for name, time in before.items() if after.get(name) != time),
                "status": ending.status,
                "seconds": ending.seconds,
                "problem": ending.problem,
            }
            if ending.limit:  # what it left may be far over the limit
                for name in ("work", "out"):
                    await asyncio.to_thread(shutil.rmtree, jail.folder / name, ignore_errors=True)
            await asyncio.to_thread(_keep, jail.folder, folder, result)

    async def inspect_run(self, run: str, manifest: str) -> dict[str, Any]:
        """Work out a run's hashes and metrics again, from its raw files. The run returned `manifest`."""
        folder = self._folder(run)
        if (folder / DISCARDED).exists():
            return {"discarded": True, "problems": ["The run is discarded."], "metrics": {}}
        found = await asyncio.to_thread(_hashes, folder)
        problems = self._tampering(folder, manifest, found) or self._violations(folder, found)
        metrics, problems = ({}, problems) if problems else await self._score(folder)
        return {"discarded": False, "problems": problems[:20], "metrics": metrics}

    def _tampering(self, folder: Path, manifest: str, found: Hashes) -> list[str]:
        if found.pop(MANIFEST, None) != manifest:
            return ["Its manifest is missing, or is not the one that the run returned."]
        listed = json.loads((folder / MANIFEST).read_bytes())
        names = {*_differing(listed, found), *_differing(found, listed)}
        return [f"{name} is not as the manifest lists it." for name in sorted(names)]

    def _violations(self, folder: Path, found: Hashes) -> list[str]:
        result = json.loads((folder / RESULT).read_bytes())
        work = {
            name.removeprefix("work/"): digest for name, digest in found.items() if name.startswith("work/")
        }
        return [
            f"The run touched {name}, which is protected."
            for name in sorted(self._guarded({*result["inputs"], *work}, result["protected"]))
            if work.get(name) != result["inputs"].get(name) or name in result["written"]
        ]

    async def _score(self, folder: Path) -> tuple[dict[str, Any], list[str]]:
        claimed = _metrics(folder / "out/metrics.json") or {}
        if self._spec.score is None:
            return claimed, []
        result = json.loads((folder / RESULT).read_bytes())
        async with Jail.open(self._spec, self._inputs, result["change"], folder / "out") as jail:
            inputs = await asyncio.to_thread(_hashes, jail.folder / "inputs")
            guarded = self._guarded({*result["inputs"], *inputs}, result["protected"])
            if changed := sorted(name for name in guarded if inputs.get(name) != result["inputs"].get(name)):
                return {}, [f"The input {name} has changed since the run." for name in changed]
            ending = await jail.run(self._spec.score, self._seconds)
            metrics = _metrics(jail.folder / "stdout")
        if ending.problem or metrics is None:
            return {}, [f"It could not be scored. {ending.problem or 'The scorer printed no JSON object.'}"]
        return metrics, [
            f"The run claims {name} = {claimed[name]}, and its raw files give {value}."
            for name, value in metrics.items()
            if claimed.get(name, value) != value
        ]

    async def discard_run(self, run: str) -> dict[str, Any]:
        """Throw away a run's working copy. Its output, result and manifest stay, as evidence."""
        if not (folder := self._folder(run)).is_dir():
            raise Refused("There is no such run.")
        (folder / DISCARDED).touch()
        await asyncio.to_thread(shutil.rmtree, folder / "work", ignore_errors=True)
        return {"run": run, "discarded": True}


class _LabTool(PythonTool):
    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        """A run that fails has changed nothing outside its own folder."""
        reply = await super().call(args, relay)
        return replace(reply, acted="no") if reply.kind == "error" else reply


def tools(spec: SandboxSpec, start: UpstreamStart) -> list[_LabTool]:
    lab = Lab(spec, start.folder)
    functions = (lab.inspect_inputs, lab.run_experiment, lab.inspect_run, lab.discard_run)
    made = {each.__name__: _LabTool(start.named(each.__name__), each) for each in functions}
    commands, variables = ", ".join(spec.commands), ", ".join(spec.variables) or "none"
    run = made["run_experiment"].definition
    run["description"] = f"{run['description']}\nCommands: {commands}. Variables: {variables}."
    return list(made.values())
