"""A real Gitea on loopback, which calls nobody."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from tests.support.outside import conda_program, free_port, program

_SETTINGS = """\
RUN_MODE = prod
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[federation]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Error
"""


@contextmanager
def gitea(installed=None):
    """Yields a client of its API, signed in as olga."""
    installed, port = installed or conda_program("gitea=1.25.5", "gitea"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "app.ini").write_text(_SETTINGS.format(home=home, port=port))
        command = [shutil.copy(installed, home), "--config", home / "app.ini"]
        path = f"{Path(program('git')).parent}{os.pathsep}{os.defpath}"
        how = {"cwd": home, "env": {"HOME": folder, "PATH": path, "USER": "nobody"}}
        if os.geteuid() == 0:  # which it refuses to run as
            how["user"] = "nobody"
            for each in (home, home / "app.ini"):
                shutil.chown(each, "nobody")
        subprocess.run([*command, "migrate"], check=True, capture_output=True, **how)
        olga = ["--username", "olga", "--email", "olga@example.com", "--random-password", "--admin"]
        create = [*command, "admin", "user", "create", *olga, "--must-change-password=false"]
        subprocess.run(create, check=True, capture_output=True, **how)
        issue = [*command, "admin", "user", "generate-access-token", "-u", "olga", "--scopes", "all", "--raw"]
        token = subprocess.check_output(issue, text=True, **how).split()[-1]
        with (
            subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, **how) as server,
            httpx2.Client(
                base_url=f"http://127.0.0.1:{port}/api/v1",
                headers={"Authorization": f"token {token}"},
                timeout=60,
            ) as api,
        ):
            try:
                _wait_for(api, server)
                yield api
            finally:
                server.kill()


def _wait_for(api, server):
    while server.poll() is None:
        with suppress(httpx2.TransportError):
            return api.get("/version").raise_for_status()
        time.sleep(0.2)
    raise RuntimeError("Gitea did not start")
