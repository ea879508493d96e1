"""Commands that listen."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

from pointsman.keys.keys import Key
from tests.support.project import POINTSMAN
from tests.support.tls import certificates


@contextmanager
def listening(folder, *args, port=0, env=None):
    """Gives the port. What the command complains of is in COMMAND.log."""
    log = folder / f"{args[0]}.log"
    with log.open("a") as errors:
        command = [POINTSMAN, *map(str, args), "--port", str(port)]
        options = {"cwd": folder, "env": os.environ | (env or {}), "stderr": errors, "text": True}
        process = subprocess.Popen(command, stdout=subprocess.PIPE, **options)
    try:
        found = re.search(r"port (\d+)", process.stdout.readline())
        assert found, log.read_text()
        yield int(found[1])
    finally:
        process.terminate()
        process.communicate(timeout=90)
    assert "Traceback" not in log.read_text(), log.read_text()


def signing(folder, port=0):
    if not (folder / "tls").exists():
        certificates(folder / "tls")
    tls = "--certificate tls/server.pem --private-key tls/server.key --client-ca tls/ca.pem"
    return listening(folder, "signer", "vault", *tls.split(), port=port)


def remote_keys(folder, port):
    tls = {"ca": "tls/ca.pem", "certificate": "tls/client.pem", "private_key": "tls/client.key"}
    keys = {
        use: {
            "public": Key.load(folder / f"vault/{use}.key").line,
            "remote": {"url": f"https://localhost:{port}/keys/{use}"} | tls,
        }
        for use in ("log", "passport")
    }
    return f"keys: {json.dumps(keys)}"
