"""Follows a page as its reader would, in one shell and one scratch folder.

| Block | The reader |
|---|---|
| `console` | Types each `$` line, answers `y`, and expects exactly the output shown |
| `sh` | Types each line |
| `python` | Runs it, and expects the `text` block that follows, or silence |
| `yaml` | Loads it as a plan or a configuration. A configuration is saved, if there is no pointsman.yaml |
| `json`, `toml` | Parses it |

A command must succeed, unless its comment says `exit status N`. A block that is labelled with a file's name
is saved under it, and not run. One that is labelled `Add to pointsman.yaml` is merged into that file.
"""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ruamel.yaml import YAML

from pointsman.config.load import load_config
from pointsman.config.packs import load_pack
from pointsman.rules.plans import Plan, check_plan
from pointsman.rules.validation import check_pack, convert
from tests.manual.transcript import Transcript
from tests.support.outside import ROOT, free_port

PARSERS = {"json": json.loads, "toml": tomllib.loads}
ADDITION = "Add to pointsman.yaml"
_ENVIRONMENT = {
    "PATH": os.pathsep.join(
        [str(Path(sys.executable).parent), str(ROOT / "tests/node/node_modules/.bin"), os.environ["PATH"]]
    ),
    "PYTHONPATH": str(ROOT / "src"),
    "POINTSMAN_NEW_PASSPHRASE": "what the reader types",
    "POINTSMAN_PASSPHRASE": "what the reader types",
    "NO_PROXY": "localhost,127.0.0.1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def load_yaml(block, scratch):
    """The configuration that it is, or None for a plan or a pack. Each is validated."""
    document = YAML(typ="safe").load(block.text)
    if "steps" in document:
        return check_plan(convert(document, Plan))
    (scratch / "example.yaml").write_text(block.text, "utf-8")
    if "name" in document:
        return check_pack((), load_pack("example.yaml", scratch).pack)
    return load_config(scratch / "example.yaml")


def _merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) else new


class Reader:
    def __init__(self, shell, scratch, python):
        self._shell, self._scratch, self._python = shell, scratch, python
        self._transcript = Transcript({"8700": str(free_port()), "8701": str(free_port())})
        self._typed = 0
        self.folder = None

    def follow(self, blocks):
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            if block.commands:
                for command, shown in block.commands:
                    self.type(command, shown, block.place)
            elif block.language == "yaml":
                self._configure(block)
            elif block.file_name:
                (self.folder / block.file_name).write_text(self._transcript.as_typed(block.text), "utf-8")
            elif block.language == "python":
                self._run(block, following.text if following and following.language == "text" else "")

    def _configure(self, block):
        config, yaml = self.folder / "pointsman.yaml", YAML(typ="safe")
        if block.label == ADDITION:
            yaml.dump(_merged(yaml.load(config), yaml.load(block.text)), config)
        elif block.file_name:
            (self.folder / block.file_name).write_text(self._transcript.as_typed(block.text), "utf-8")
        elif not config.exists() and load_yaml(block, self._scratch):
            config.write_text(block.text, "utf-8")

    def _run(self, block, shown):
        program = self._scratch / "example.py"
        program.write_text(self._transcript.as_typed(block.text), "utf-8")
        self.type(shlex.join([self._python, str(program)]), shown, block.place, as_shown=False)

    def type(self, command, shown=None, place="", as_shown=True):
        """Runs it, with a terminal on which `y` has been typed."""
        self._typed += 1
        output = self._scratch / f"output-{self._typed}"
        with ExitStack() as stack:
            keyboard, terminal = pty.openpty()
            for end in (keyboard, terminal):
                stack.callback(os.close, end)
            os.write(keyboard, b"y\ny\n")  # `undo` asks twice
            typed = self._transcript.as_typed(command) if as_shown else command
            redirected = f"< {os.ttyname(terminal)} > {shlex.quote(str(output))} 2>&1"
            print(f'{{ {typed}\n}} {redirected}; echo "$? $PWD"', file=self._shell.stdin, flush=True)
            status, folder = self._shell.stdout.readline().rstrip("\n").split(" ", 1)
        self.folder = Path(folder)
        expected = re.search(r"#.*exit status (\d)", command)
        patience = time.monotonic() + 120 * bool(re.search(r"&\s*(#.*)?$", command))
        while True:  # a server in the background has started once it has printed what the page shows
            printed = output.read_text("utf-8").replace("[y/N]: ", "[y/N]: y\n")
            same = shown is None or self._transcript.matches(shown, printed)
            if same or time.monotonic() > patience:
                break
            time.sleep(0.1)
        assert same and status == (expected[1] if expected else "0"), (
            f"{place}\n$ {command}\nThe page shows:\n{shown}\nIt printed, with status {status}:\n{printed}"
        )


@contextmanager
def reader_in(folder, scratch, python=sys.executable):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(["bash"], cwd=folder, env=os.environ | _ENVIRONMENT, **options) as shell:
        try:
            reader = Reader(shell, scratch, python)
            reader.type("set -o pipefail")
            yield reader
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
