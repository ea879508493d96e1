"""A real Kubernetes API server and etcd on loopback. There is no kubelet, so no pod runs."""

import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2
from ruamel.yaml import YAML

from tests.http.running import eventually
from tests.support.outside import ROOT, conda_program, free_port
from tests.support.tls import certificates, trusting

USERS = {
    "admin": "admin",
    "robot": "system:serviceaccount:agents:robot",
    "controller": "system:serviceaccount:kube-system:replicaset-controller",
}


def manifests():
    paths = sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
    return [document for path in paths for document in YAML(typ="safe").load_all(path)]


class Cluster:
    def __init__(self, http, tokens, tls):
        self._http, self._tokens, self.tls = http, tokens, tls

    def ask(self, method, path, user="admin", headers=None, **options):
        headers = {"Authorization": f"Bearer {self._tokens[user]}"} | (headers or {})
        return self._http.request(method, path, headers=headers, **options)

    def create(self, thing, user="admin", **params):
        version, kind = thing["apiVersion"], thing["kind"].lower()
        namespace = thing["metadata"].get("namespace")
        path = f"/{'apis' if '/' in version else 'api'}/{version}" + f"/namespaces/{namespace}" * bool(
            namespace
        )
        plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
        return self.ask(
            "POST", f"{path}/{plural}", user, json=thing, params={"fieldValidation": "Strict"} | params
        )

    def kubectl(self, *args, input=None):
        """Against this server alone: it is given no other configuration."""
        aim = [f"--server={self._http.base_url}", f"--certificate-authority={self.tls / 'ca.pem'}"]
        command = [conda_program("kubernetes-client", "kubectl"), *aim, f"--token={self._tokens['admin']}"]
        home = {"HOME": str(self.tls.parent), "KUBECONFIG": os.devnull}
        return subprocess.run([*command, *args], input=input, env=home, capture_output=True, text=True)

    def is_ready(self):
        with suppress(httpx2.TransportError):
            return self.ask("GET", "/readyz").is_success


@contextmanager
def kubernetes(folder):
    etcd, server = conda_program("etcd", "etcd"), conda_program("kubernetes-server", "kube-apiserver")
    tls, tokens = certificates(folder / "tls"), {user: secrets.token_hex(16) for user in USERS}
    lines = (f"{tokens[user]},{name},{user},system:masters\n" for user, name in USERS.items())
    (folder / "tokens.csv").write_text("".join(lines))
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    commands = {
        etcd: f"""--data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
            --initial-cluster=default={peers}""",
        server: f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --secure-port={port} --endpoint-reconciler-type=none --token-auth-file=tokens.csv
            --tls-cert-file=tls/server.pem --tls-private-key-file=tls/server.key --authorization-mode=RBAC
            --service-account-issuer=https://localhost --service-account-key-file=tls/client.key
            --service-account-signing-key-file=tls/client.key --service-cluster-ip-range=10.0.0.0/24
            --allow-privileged""",
    }
    with ExitStack() as stack:
        log, processes = stack.enter_context((folder / "log").open("w")), []
        for program, options in commands.items():
            process = subprocess.Popen(
                [program, *options.split()], cwd=folder, env={}, stdout=log, stderr=log
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        client = httpx2.Client(
            base_url=f"https://127.0.0.1:{port}", verify=trusting(tls), timeout=60, trust_env=False
        )
        cluster = Cluster(stack.enter_context(client), tokens, tls)
        eventually(lambda: cluster.is_ready() or any(each.poll() is not None for each in processes), 200)
        assert cluster.is_ready(), (folder / "log").read_text()[-3000:]
        yield cluster
