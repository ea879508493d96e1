"""An agent's client as a process of its own. It starts a command, and feeds it what the test writes."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

child = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE)


def feed():
    with suppress(BrokenPipeError), child.stdin:
        while chunk := os.read(0, 65536):
            child.stdin.write(chunk)
            child.stdin.flush()


signal.signal(signal.SIGTERM, lambda *_: child.terminate())
threading.Thread(target=feed, daemon=True).start()
os._exit(child.wait())
