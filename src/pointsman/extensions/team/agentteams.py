"""A team as AgentTeams v1beta1 has it: manifests, skills, and a package for each worker."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from pointsman.extensions.team.roles import HANDOFFS, ROLES
from pointsman.extensions.team.skills import packaged_skills, skills_of
from pointsman.rules.errors import BadInput
from pointsman.verify.bundle import write_bundle


class Export(NamedTuple):
    url: str
    team: str
    model: str
    agents: dict[str, list[str]]  # by role
    people: list[str]

    def files(self) -> Iterator[tuple[str, bytes]]:
        workers = [(role, resource_name(agent)) for role in ROLES for agent in self.agents[role]]
        humans = [resource_name(person) for person in self.people]
        if len({name for _, name in workers}) < len(workers) or len(set(humans)) < len(humans):
            raise BadInput("Two agents or people would have the same name in Kubernetes. Rename one.")
        yield "manifests/1-workers.yaml", _yaml([self._worker(*worker) for worker in workers])
        yield "manifests/2-humans.yaml", _yaml([self._human(person) for person in self.people])
        yield "manifests/3-team.yaml", _yaml([self._team(workers)])
        yield "manifests/4-manager.yaml", _yaml([self._manager()])
        for name, skill in packaged_skills().items():
            yield f"skills/{name}/SKILL.md", skill.text.encode()
        for role, name in workers:
            yield f"packages/{name}.zip", self._package(role, name)

    def _worker(self, role: str, name: str) -> dict[str, Any]:
        server = {"name": "pointsman", "url": f"{self.url}/mcp", "transport": "http"}
        return _resource(
            "Worker",
            name,
            model=self.model,
            package=f"packages/{name}.zip",
            mcpServers=[server],
            identity=_soul(role),
        )

    def _human(self, person: str) -> dict[str, Any]:
        return _resource(
            "Human", resource_name(person), displayName=person, permissionLevel=2, accessibleTeams=[self.team]
        )

    def _team(self, workers: list[tuple[str, str]]) -> dict[str, Any]:
        members = [
            {"name": name, "role": "worker" if number else "team_leader"}
            for number, (_, name) in enumerate(workers)
        ]
        humans = [{"name": resource_name(person), "role": "coordinator"} for person in self.people]
        return _resource("Team", self.team, workerMembers=members, humanMembers=humans, peerMentions=True)

    def _manager(self) -> dict[str, Any]:
        duty = f"Pass each reported problem to the leader of {self.team}. Only people approve, in Pointsman."
        return _resource("Manager", f"{self.team}-manager", model=self.model, agents=duty)

    def _package(self, role: str, name: str) -> bytes:
        manifest = {
            "version": "1.0",
            "worker": {"suggested_name": name, "model": self.model, "runtime": "openclaw"},
        }
        members = {
            "manifest.json": json.dumps(manifest, indent=2),
            "config/SOUL.md": _soul(role),
            "config/AGENTS.md": duties(role),
        }
        members |= {f"skills/{skill.name}/SKILL.md": skill.text for skill in skills_of(role)}
        return write_bundle({path: text.encode() for path, text in members.items()})


def resource_name(name: str) -> str:
    if not (label := re.sub(r"[^a-z0-9]+", "-", name.lower())[:55].strip("-")):
        raise BadInput(f"`{name}` gives no Kubernetes name, which needs Latin letters or digits. Rename it.")
    return label


def _soul(role: str) -> str:
    return f"You are the team's {role.replace('_', ' ')}. {ROLES[role]}\n"


def duties(role: str) -> str:
    handoffs = [
        f"`{name}` to {kind.to or 'nobody'}" for name, kind in HANDOFFS.items() if role in kind.senders
    ]
    return (
        "Call your tools with `mcporter call pointsman.TOOL --args JSON`. Begin with `team_inbox`.\n"
        f"Your skills: {', '.join(skill.name for skill in skills_of(role))}.\n"
        f"You may hand on: {', '.join(handoffs)}.\n"
    )


def _resource(kind: str, name: str, **spec: Any) -> dict[str, Any]:
    return {"apiVersion": "agentteams.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _yaml(documents: list[dict[str, Any]]) -> bytes:
    yaml = YAML()
    yaml.version = (1, 1)  # as Kubernetes reads it, where a name such as `no` must be quoted
    yaml.dump_all(documents, buffer := io.BytesIO())
    return re.sub(rb"(?m)^(%YAML 1\.1|\.\.\.)\n", b"", buffer.getvalue())
