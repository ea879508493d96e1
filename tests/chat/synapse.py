"""A real homeserver on loopback, with federation off, and its users."""

import json
import subprocess
import uuid
from contextlib import contextmanager, suppress

import httpx2

from tests.http.running import eventually
from tests.support.outside import free_port, python_with

_UNLIMITED = {"per_second": 1000, "burst_count": 1000}


@contextmanager
def homeserver(folder):
    run, port = [python_with("synapse", "matrix-synapse"), "-m", "synapse.app.homeserver"], free_port()
    listener = {"port": port, "bind_addresses": ["127.0.0.1"], "type": "http"}
    settings = {
        "server_name": "localhost",
        "report_stats": False,
        "listeners": [listener | {"resources": [{"names": ["client"]}]}],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "signing_key": "ed25519 a_test " + "A" * 43,
        "macaroon_secret_key": "test",
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "bcrypt_rounds": 4,
        "rc_message": _UNLIMITED,
        "rc_registration": _UNLIMITED,
        "rc_joins": {"local": _UNLIMITED},
    }
    (folder / "synapse.yaml").write_text(json.dumps(settings))
    with (
        (log := folder / "synapse.log").open("w") as errors,
        subprocess.Popen([*run, "-c", "synapse.yaml"], cwd=folder, stdout=errors, stderr=errors) as process,
    ):

        def healthy():
            assert process.poll() is None, log.read_text()
            with suppress(httpx2.HTTPError):
                return http.get("/health").is_success

        try:
            with httpx2.Client(base_url=(url := f"http://127.0.0.1:{port}")) as http:
                eventually(healthy, 300)
            yield url
        finally:
            process.kill()


class User:
    def __init__(self, url, name):
        self.http = httpx2.Client(base_url=f"{url}/_matrix/client/v3", timeout=120)
        made = self.ask("POST", "/register", username=name, password="test", auth={"type": "m.login.dummy"})
        self.id, self.token, self.room = made["user_id"], made["access_token"], None
        self.http.headers["Authorization"] = f"Bearer {self.token}"

    def ask(self, method, path, **body):
        return self.http.request(method, path, json=body).raise_for_status().json()

    def send(self, content, kind="m.room.message"):
        return self.ask("PUT", f"/rooms/{self.room}/send/{kind}/{uuid.uuid4()}", **content)["event_id"]

    def say(self, text, to=None):
        reply = {"m.relates_to": {"m.in_reply_to": {"event_id": to["event_id"]}}} if to else {}
        return self.send({"msgtype": "m.text", "body": text} | reply)

    def edit(self, event_id, text):
        new, relation = {"msgtype": "m.text", "body": text}, {"rel_type": "m.replace", "event_id": event_id}
        return self.send(new | {"m.new_content": new, "m.relates_to": relation})

    def react(self, key, to):
        relation = {"rel_type": "m.annotation", "event_id": to["event_id"], "key": key}
        return self.send({"m.relates_to": relation}, "m.reaction")

    def messages(self, sender):
        page = self.http.get(f"/rooms/{self.room}/messages", params={"dir": "b", "limit": 500}).json()
        return [each for each in page["chunk"] if each["sender"] == sender.id and "body" in each["content"]]
