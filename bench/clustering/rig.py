"""The servers, and the ways of breaking them."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
import psycopg

from tests.support.outside import free_port, postgres_server

REPLICAS, PAUSE_S = 3, 8  # longer than a lease, and than PostgreSQL waits inside a transaction
CONFIG = """
store: postgresql://postgres@127.0.0.1:{},127.0.0.1:{}/postgres
lease: 3s
requests_per_second: 1000000
ledger: {{folder: ../checkpoints, publish_every: 5s}}
upstreams: {{bank: {{python: bank.py}}}}
default: allow
tools:
  paid: {{effect: read}}
  # Only callers' keys tell payments apart. Otherwise one unknown outcome would hold all the rest.
  pay_blind: {{repeat_window: 0s}}
  pay:
    repeat_window: 0s
    lookup: {{tool: paid, args: {{n: args.n}}, found: result.paid}}
    give_up_after: 20s
"""


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(psycopg.OperationalError, httpx2.TransportError):
            if condition():
                return
        if time.monotonic() > deadline:
            raise TimeoutError("A server did not come back.")
        time.sleep(0.1)


def ask(server, statement):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Rig:
    """Each replica has a folder of its own, as on a host of its own, so none can prove another dead."""

    def __init__(self, folder, seed):
        self._folder, self._chance = folder, random.Random(seed)
        self._env = os.environ | {"POINTSMAN_HOME": str(folder / "home")}
        self.ports, self._replicas, self.replaced = [free_port() for _ in range(REPLICAS)], {}, 0
        self._databases, self._turn, self._over = [], threading.Lock(), threading.Event()

    def start(self, stack):
        self._databases = [stack.enter_context(postgres_server()) for _ in range(2)]
        stack.callback(self._stop)
        self._primary, self._standby = self._databases
        self._standby.stop("immediate")
        ask(self._primary, "ALTER SYSTEM SET synchronous_standby_names = '*'")
        ask(self._primary, "ALTER SYSTEM SET wal_keep_size = '2GB'")
        ask(self._primary, "SELECT pg_reload_conf()")
        self._add_standby()
        (self._folder / "books").touch()
        (self._folder / "checkpoints").mkdir()
        (operator := self._folder / "operator").mkdir()
        (operator / "pointsman.yaml").write_text(CONFIG.format(*(each.port for each in self._databases)))
        bank = Path(__file__).with_name("bank.py").read_text()
        (operator / "bank.py").write_text(bank.replace('"books"', repr(str(self._folder / "books"))))
        self._command("people", "add", "olga", "--role", "owner")
        self.token = json.loads(self._command("agents", "add", "load", "--yes").stdout)["token"]
        for port in self.ports:
            self._start_replica(port)
        threading.Thread(target=self._supervise, daemon=True).start()

    def _command(self, *args, check=True):
        command = [sys.executable, "-m", "pointsman", *args, "--json"]
        operator = self._folder / "operator"
        return subprocess.run(command, cwd=operator, env=self._env, check=check, stdout=subprocess.PIPE)

    def _add_standby(self):
        self._standby.become_standby_of(self._primary)
        self._standby.start()
        until(self._replicates)

    def _replicates(self):
        return ask(self._primary, "SELECT sync_state FROM pg_stat_replication") == [("sync",)]

    def _start_replica(self, port):
        shutil.rmtree(place := self._folder / f"replica-{port}", ignore_errors=True)
        shutil.copytree(
            self._folder / "operator", place, ignore=shutil.ignore_patterns("*.checkpoint", "run")
        )
        command = [sys.executable, "-m", "pointsman", "serve", "--port", str(port)]
        with (self._folder / "replicas.log").open("a") as log:
            self._replicas[port] = subprocess.Popen(command, cwd=place, env=self._env, stdout=log, stderr=log)
        until(lambda: httpx2.get(f"http://localhost:{port}/readyz", trust_env=False).is_success)

    def _supervise(self):
        """As an operator would: a replica that saw entries which a failover took back refuses to go on."""
        while not self._over.wait(2):
            with self._turn, suppress(httpx2.TransportError):
                for port in () if self._over.is_set() else self.ports:
                    headers = {"Authorization": f"Bearer {self.token}"}
                    answer = httpx2.get(f"http://localhost:{port}/v1/tools", headers=headers, trust_env=False)
                    if answer.is_error and answer.json()["code"].startswith("ledger_"):
                        self.replaced += 1
                        self._replace(port)

    def _replace(self, port):
        self._replicas[port].kill()
        self._replicas[port].wait()
        self._start_replica(port)

    def kill_replica(self):
        with self._turn:
            self._replace(self._chance.choice(self.ports))

    def pause_replica(self):
        with self._turn:
            replica = self._replicas[self._chance.choice(self.ports)]
            replica.send_signal(signal.SIGSTOP)
            time.sleep(PAUSE_S)
            replica.send_signal(signal.SIGCONT)

    def cut_connections(self):
        cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pointsman'"
        for _ in range(5):
            ask(self._primary, cut)
            time.sleep(0.2)

    def restart_postgres(self):
        """As after a crash: with no shutdown checkpoint."""
        with self._turn:
            self._primary.stop("immediate")
            self._primary.start()
            until(self._replicates)

    def promote_standby(self):
        """The old primary's data is thrown away, and its place gets a new standby."""
        with self._turn:
            self._primary.stop("immediate")
            self._primary, self._standby = self._standby, self._primary
            ask(self._primary, "SELECT pg_promote()")
            self._add_standby()

    def payments(self):
        return Counter(map(int, (self._folder / "books").read_text().split()))

    def stored_states(self):
        return dict(ask(self._primary, "SELECT body::json->>'id', state FROM subjects"))

    def verifies(self):
        self._stop_replicas()
        return self._command("verify", check=False).returncode == 0

    def _stop_replicas(self):
        self._over.set()
        with self._turn:
            for replica in self._replicas.values():
                replica.kill()
                replica.wait()

    def _stop(self):
        self._stop_replicas()
        if (log := self._folder / "replicas.log").exists():
            said = Counter(
                line for line in log.read_text().splitlines() if line.startswith(("pointsman:", "Trace"))
            )
            print(
                *(f"{count:>5} × {line}" for line, count in said.most_common(12)), sep="\n", file=sys.stderr
            )


@contextmanager
def rig(folder, seed):
    with ExitStack() as stack:
        (made := Rig(folder, seed)).start(stack)
        yield made
