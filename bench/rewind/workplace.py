"""A folder that is a git repository, a memory graph beside it, and a gateway process in front of both."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
NODE_PROGRAMS = ROOT / "tests/node/node_modules/.bin"
_FILES = {
    "README.md": (b"# Shop\n\nalpha\n", 0o644),
    "src/app.py": (b"print('alpha')\r\nprint('beta')\r\n", 0o644),
    "src/run.sh": (b"#!/bin/sh\necho alpha\n", 0o755),
    "src/deep/key.pem": (b"alpha secret", 0o600),
    "logo.bin": (bytes(range(256)), 0o640),
    ".gitignore": (b"/shared\n/mine\n", 0o644),
}
_UNTRACKED = {
    "draft.txt": (b"alpha draft", 0o604),
    "shared/plan.txt": (b"plan", 0o600),
    "mine/diary": (b"", 0o600),
}
_GRAPH = [
    {"type": "entity", "name": "ada", "entityType": "person", "observations": ["tea", "chess"]},
    {"type": "entity", "name": "bo", "entityType": "person", "observations": []},
    {"type": "entity", "name": "shared", "entityType": "note", "observations": ["tea"]},
    {"type": "relation", "from": "ada", "to": "bo", "relationType": "knows"},
]


class Copy:
    """The folder and the graph, as a person reaches them."""

    def __init__(self, home):
        self.folder, self.graph = home / "work", home / "memory.jsonl"
        self.folder.mkdir(parents=True)

    def git(self, *words):
        done = subprocess.run(["git", "-C", self.folder, *words], capture_output=True, text=True, check=True)
        return done.stdout

    def write(self, name, content, mode=None):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if mode:
            path.chmod(mode)

    def records(self):
        return [json.loads(line) for line in self.graph.read_text().splitlines()]

    def set_records(self, records):
        self.graph.write_text("\n".join(map(json.dumps, records)))

    def furnish(self):
        for name, (content, mode) in _FILES.items():
            self.write(name, content, mode)
        self.git("init", "-q", "-b", "main", "--template=")
        for setting in (("user.name", "Olga"), ("user.email", "olga@example.com"), ("gc.auto", "0")):
            self.git("config", *setting)
        self.git("add", ".")
        self.git("commit", "-qm", "First")
        self.git("checkout", "-qb", "other")
        self.write("src/deep/key.pem", b"another secret")
        self.write("docs/guide.md", b"alpha guide")
        self.git("add", ".")
        self.git("commit", "-qm", "Second")
        self.git("checkout", "-q", "main")
        self.write("src/deep/key.pem", *_FILES["src/deep/key.pem"])
        self.write("staged.txt", b"alpha staged")
        self.git("add", "staged.txt")
        for name, (content, mode) in _UNTRACKED.items():
            self.write(name, content, mode)
        (self.folder / "empty").mkdir()
        (self.folder / "src/latest").symlink_to("app.py")
        self.set_records(_GRAPH)

    def become(self, other):
        """The folder itself stays, because the servers are running in it."""
        for path in self.folder.iterdir():
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        shutil.copytree(other.folder, self.folder, symlinks=True, dirs_exist_ok=True)
        shutil.copy(other.graph, self.graph)

    def paths(self):
        for top, folders, files in os.walk(self.folder):
            folders[:] = sorted(set(folders) - {".git"})
            yield from (Path(top, name) for name in [*folders, *sorted(files)])

    def state(self):
        """Bytes, modes, links, folders, refs, HEAD, the index and the graph."""
        found = {
            path.relative_to(self.folder).as_posix(): (
                oct(path.lstat().st_mode),
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            )
            for path in self.paths()
        }
        graph = [each | {"observations": sorted(each.get("observations", []))} for each in self.records()]
        return found | {
            "(refs)": self.git("show-ref"),
            "(HEAD)": (self.folder / ".git/HEAD").read_text(),
            "(index)": self.git("ls-files", "--stage"),
            "(graph)": sorted(json.dumps(each, sort_keys=True) for each in graph),
        }


class Workplace:
    """`real` is what the servers work on. `expected` gets only the person's edits."""

    def __init__(self, home):
        self.home, self.kills, self._process = home, 0, None
        self.start, self.real, self.expected = (Copy(home / name) for name in ("start", "real", "expected"))
        self.start.furnish()
        self.reset()
        folder, git_server = str(self.real.folder), str(Path(sys.executable).with_name("mcp-server-git"))
        upstreams = {
            "files": {
                "command": [str(NODE_PROGRAMS / "mcp-server-filesystem"), folder],
                "pack": "filesystem",
            },
            "git": {"command": [git_server, "-r", folder], "pack": "git"},
            "memory": {
                "command": [str(NODE_PROGRAMS / "mcp-server-memory")],
                "env": {"MEMORY_FILE_PATH": str(self.real.graph)},
                "pack": "memory",
            },
        }
        (home / "pointsman.yaml").write_text(
            json.dumps({"upstreams": upstreams, "rules": [{"then": "allow"}]})
        )

    def __enter__(self):
        self._start()
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def reset(self):
        self.real.become(self.start)
        self.expected.become(self.start)

    def _start(self):
        with (self.home / "errors.txt").open("a") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "bench.rewind.worker", self.home],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self._answer()

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"The gateway stopped: {(self.home / 'errors.txt').read_text()[-3000:]}")
        return json.loads(line)

    def ask(self, *words, kill_after_s=None):
        """With `kill_after_s`, the gateway gets SIGKILL that long after the request, and is started again."""
        print(json.dumps(words), file=self._process.stdin, flush=True)
        if kill_after_s is None:
            return self._answer()
        time.sleep(kill_after_s)
        with self._process:
            self._process.kill()
        self.kills += 1
        return self._start()
