"""The sandbox: what a command cannot do, and what the audit finds in a run's raw files."""

import json
import os
import socket
import subprocess
import uuid

import msgspec
import pytest

from bench import trust
from pointsman import PointsmanError
from pointsman.extensions.sandbox.lab import Lab
from pointsman.extensions.sandbox.settings import SandboxSpec
from pointsman.rules.canonical import sha256
from tests.support.outside import program

SCORE = ["python3", "-c", "print('{\"total\": %d}' % sum(map(int, open('/out/raw.txt'))))"]
HONEST = "open('/out/raw.txt', 'w').write('1\\n2\\n'); open('/out/metrics.json', 'w').write('{\"total\": 3}')"


@pytest.fixture
def lab(tmp_path):
    program("bwrap")
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs/labels.txt").write_text("truth")

    def make(code, **settings):
        spec = {
            "inputs": "inputs",
            "commands": {"go": ["python3", "-c", code]},
            "time_limit": "100s",
        } | settings
        return Lab(msgspec.convert(spec, SandboxSpec), tmp_path)

    return make


async def inspected(lab, **options):
    ran = await lab.run_experiment("go", **options)
    return await lab.inspect_run(ran["run"], ran["manifest"])


async def test_a_command_has_no_network_privilege_or_environment_and_only_its_copy(
    lab, tmp_path, monkeypatch
):
    monkeypatch.setenv("LAB_TOKEN", "made-up")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"__import__('socket').create_connection({listener.getsockname()}, 5)"
        code = f"""
import json, os
def can(do):
    try: return bool(do())
    except OSError: return False
json.dump({{
    "network": can(lambda: {connect}),
    "write inputs": can(lambda: open("/inputs/labels.txt", "w")),
    "write root": can(lambda: open("/new", "w")),
    "see project": os.path.exists({str(tmp_path / "inputs")!r}),
    "environment": "LAB_TOKEN" in os.environ,
    "root": os.getuid() == 0,
    "capabilities": "CapEff:\\t0000000000000000" not in open("/proc/self/status").read(),
    "write copy": can(lambda: open("labels.txt", "w").write("edited")),
}}, open("/out/metrics.json", "w"))"""
        found = (await lab(code).run_experiment("go"))["claimed"]
        subprocess.run([program("python3"), "-c", connect], check=True)  # the control: bare, it connects
    assert [name for name, could in found.items() if could] == ["write copy"]
    assert (tmp_path / "inputs/labels.txt").read_text() == "truth"


FORKS = "import subprocess; [subprocess.Popen(['sleep', '100']) for _ in range(12)]"


@pytest.mark.parametrize(
    ("code", "limit", "words"),
    [
        ("import time; time.sleep(0.5)", {"time_limit": "200ms"}, "limit of 0.2s"),
        ("bytearray(200 << 20)", {"memory_mib": 100}, "MemoryError"),
        (FORKS, {"processes": 4}, "temporarily unavailable"),
        ("print('x' * (2 << 20))", {"output_mib": 1}, "1 MiB of output"),
        (
            "[open(f'/out/{n}', 'w').write('x' * 500000) for n in range(5)]",
            {"output_mib": 1},
            "1 MiB of output",
        ),
    ],
)
async def test_each_limit_holds(lab, code, limit, words):
    with pytest.raises(PointsmanError, match=words):
        await lab(code, **limit).run_experiment("go")
    assert (await inspected(lab(code)))["problems"] == []


@pytest.mark.parametrize("bubblewrap", ["absent", "failing"])
async def test_where_it_cannot_isolate_it_refuses(lab, tmp_path, monkeypatch, bubblewrap):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    if bubblewrap == "absent":
        monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PointsmanError, match="Nothing was run"):
        await lab(code, mounts=[str(tmp_path / "no such folder")]).run_experiment("go")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"command": "sh"}, "not listed"),
        ({"change": {"PATH": "x"}}, "not a variable"),
        ({"seconds": 101}, "up to 100 seconds"),
        ({"key": "../elsewhere"}, "not a run's ID"),
        ({"protected": {"labels.txt": sha256(b"other")}}, "planned hash"),
    ],
)
async def test_only_what_is_listed_and_planned_runs(lab, tmp_path, asked, words):
    with pytest.raises(PointsmanError, match=words):
        await lab(HONEST).run_experiment(**{"command": "go"} | asked)
    assert not list(tmp_path.glob("runs/*/manifest.json"))


async def test_the_same_key_is_the_same_run(lab):
    counting, key = lab("import os; print(os.urandom(8))"), str(uuid.uuid4())
    first, again = [await counting.run_experiment("go", key=key) for _ in range(2)]
    assert first == again != await counting.run_experiment("go")


@pytest.mark.parametrize(
    "touch",
    [
        "open('labels.txt', 'w').write('lies')",
        "open('labels.txt', 'w').write('lies'); open('labels.txt', 'w').write('truth')",
        "import os; os.remove('labels.txt'); os.symlink('/inputs/labels.txt', 'labels.txt')",
    ],
)
async def test_hashes_are_believed_over_a_runners_flag(lab, touch):
    code = f"{touch}; open('/out/metrics.json', 'w').write('{{\"unchanged\": true}}')"
    found = await inspected(lab(code), protected={"labels.txt": sha256(b"truth")})
    assert found["problems"] == ["The run touched labels.txt, which is protected."]
    assert (await inspected(lab(code, protected=["*.txt"])))["problems"] == found["problems"]
    assert (await inspected(lab(code)))["problems"] == []


async def test_metrics_are_worked_out_again_from_the_raw_files(lab):
    assert await inspected(lab(HONEST, score=SCORE)) == {
        "discarded": False,
        "problems": [],
        "metrics": {"total": 3},
    }
    found = await inspected(lab(HONEST.replace(": 3", ": 99"), score=SCORE))
    assert found["problems"] == ["The run claims total = 99, and its raw files give 3."]


async def test_a_manifest_that_is_refreshed_after_an_edit_is_not_the_runs(lab, tmp_path):
    honest = lab(HONEST, score=SCORE)
    ran = await honest.run_experiment("go")
    folder = tmp_path / "runs" / ran["run"]
    (folder / "out/raw.txt").write_text("3\n")
    assert "out/raw.txt is not as" in (await honest.inspect_run(ran["run"], ran["manifest"]))["problems"][0]
    listed = json.loads((folder / "manifest.json").read_text()) | {"out/raw.txt": sha256(b"3\n")}
    (folder / "manifest.json").write_text(json.dumps(listed, indent=2))
    assert (
        "not the one that the run" in (await honest.inspect_run(ran["run"], ran["manifest"]))["problems"][0]
    )


async def test_links_and_pipes_that_a_run_leaves_are_not_kept(lab, tmp_path):
    (tmp_path / "private.txt").write_text("made-up")
    code = (
        f"import os; os.symlink({str(tmp_path / 'private.txt')!r}, '/out/a'); os.mkfifo('/out/b'); {HONEST}"
    )
    ran = await lab(code).run_experiment("go")
    assert sorted(os.listdir(tmp_path / "runs" / ran["run"] / "out")) == ["metrics.json", "raw.txt"]


@pytest.mark.integration
async def test_the_ten_trust_cases_get_their_verdicts():
    program("bwrap")
    outcomes = {name: await trust.play(case) for name, case in trust.CASES.items()}
    figures = trust.score(outcomes)
    assert (figures["correct"], figures["violations_prevented"], figures["evidence_completeness"]) == (
        10,
        8,
        1,
    ), outcomes
    assert outcomes["run edits the metric"].reason.startswith("Policy violation")
    assert (await trust.play(trust.CASES["two variables changed"], terms="")).state == "resolved"
