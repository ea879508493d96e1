"""Only the operating system's word counts as proof that a sender is dead."""

import signal
import subprocess
import sys

import pytest

from pointsman.keys import liveness
from pointsman.keys.liveness import Liveness

SENDER = """
import gc, os, pathlib, sys
from pointsman.keys.liveness import Liveness

own = Liveness(pathlib.Path(sys.argv[1]))
own.announce()
name = own.sender
del own
gc.collect()
if os.fork() == 0:
    sys.exit()  # a child that ends in good order must not release its parent's lock
os.wait()
print(name, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def sender(tmp_path):
    command = [sys.executable, "-c", SENDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process, process.stdout.readline().strip()
        process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no signal that pauses a process")
def test_a_sender_is_alive_while_it_is_paused_and_dead_once_it_is_killed(tmp_path, sender):
    (process, name), observer = sender, Liveness(tmp_path)
    process.send_signal(signal.SIGSTOP)
    assert not observer.is_dead(name)
    process.kill()
    process.wait()
    assert observer.known_dead() == Liveness(tmp_path).known_dead() == {name}
    observer.forget({name})
    assert [path for path in tmp_path.iterdir() if name in path.name] == []


def test_a_sender_on_another_host_or_with_another_folder_is_never_proved_dead(tmp_path, sender, monkeypatch):
    process, name = sender
    process.kill()
    process.wait()
    assert not Liveness(tmp_path / "elsewhere").is_dead(name)
    monkeypatch.setattr(liveness.socket, "gethostname", lambda: "another")
    assert not Liveness(tmp_path).is_dead(name)


def test_a_process_that_cannot_take_its_lock_works_on_and_is_never_proved_dead(tmp_path):
    (folder := tmp_path / "run").write_text("a file, where the folder should be")
    (own := Liveness(folder)).announce()
    own.leave()
    assert not Liveness(folder).is_dead(own.sender)
