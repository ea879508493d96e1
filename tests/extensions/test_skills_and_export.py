"""The skills' files, and the export to AgentTeams."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from pointsman import PointsmanError
from pointsman.extensions.team.member import Member
from pointsman.extensions.team.skills import PACKAGED, packaged_skills, read_skill
from tests.support.kube import kubernetes
from tests.support.outside import data, python_with


def test_each_tool_of_each_skill_is_a_real_one():
    named = {tool for skill in packaged_skills().values() for tool in skill.tools}
    assert named == {name for name in vars(Member) if name.startswith("team_")}


@pytest.mark.integration
def test_the_formats_own_validator_passes_every_skill():
    validator = Path(python_with("skills-ref", "skills-ref")).with_name("agentskills")
    assert [
        subprocess.run([validator, "validate", PACKAGED / name]).returncode for name in packaged_skills()
    ] == [0] * 13


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("name: plan", "name: Plan", "must be the folder's"),
        ("license:", "version: 1\nlicense:", "not a known key"),
        ("version: 1.0.0", "version: one", "like 1.0.0"),
        ("## Safety boundary", "## Notes", "Safety boundary` is missing"),
        ("tools: team_plan", "tools: team_plan team_vote", "each of `allowed-tools`"),
        ("task: {type: string}", "task: {type: word}", "schema of team_plan is not valid"),
        ("owner: planner", "owner: [planner", "YAML that is not valid"),
    ],
)
def test_a_faulty_skill_is_told_why(tmp_path, old, new, words):
    file = Path(shutil.copytree(PACKAGED / "plan", tmp_path / "plan"), "SKILL.md")
    file.write_text(file.read_text().replace("\n", " \r\n"), "utf-8-sig")
    assert read_skill(file.parent) == packaged_skills()["plan"]
    file.write_text(packaged_skills()["plan"].text.replace(old, new))
    with pytest.raises(PointsmanError, match=words):
        read_skill(file.parent)


def test_the_skills_commands(project):
    assert len(project.json("skills", "list")) == len(project.json("skills", "validate")) == 13
    assert "## Safety boundary" in project.run("skills", "show", "audit").stdout
    assert "Did you mean `audit`" in project.run("skills", "show", "adit", status=2).stderr
    project.run("skills", "validate", project.folder, status=1)


def exported(project):
    project.write("agent_roles: {executor: [Runner_1, 'no']}")
    project.run("people", "add", "olga", "--role", "owner")
    project.run("team", "export", "--url", "https://gw.example/mcp", "--out", "out")
    return project.folder / "out"


def test_the_export_has_manifests_skills_packages_and_settings_that_load(project):
    out = exported(project)
    resources = [each for path in sorted(out.glob("manifests/*")) for each in YAML(typ="safe").load_all(path)]
    assert [each["kind"] for each in resources] == ["Worker"] * 8 + ["Human", "Team", "Manager"]
    assert resources[0]["spec"]["mcpServers"][0]["url"] == "https://gw.example/mcp"
    assert [
        each["name"] for each in resources[-2]["spec"]["workerMembers"] if each["role"] == "team_leader"
    ] == ["lead"]
    with zipfile.ZipFile(out / "packages/runner-1.zip") as package:
        assert json.loads(package.read("manifest.json"))["worker"]["suggested_name"] == "runner-1"
        assert {name.split("/")[1] for name in package.namelist() if name.startswith("skills/")} == {
            "execute",
            "work-in-team",
        }
    assert "wait: 4s" in (out / "pointsman-team.yaml").read_text()
    project.run("check", "--config", out / "pointsman-team.yaml")


@pytest.mark.integration
def test_a_real_api_server_accepts_the_manifests(project, tmp_path):
    manifests = exported(project) / "manifests"
    with kubernetes(tmp_path / "cluster") as cluster:
        for args in (
            ("apply", "-f", data("agentteams")),
            ("wait", "--for=condition=established", "crd", "--all"),
        ):
            assert cluster.kubectl(*args).returncode == 0
        applied = cluster.kubectl("apply", "--validate=strict", "-f", manifests)
        assert applied.stdout.count(" created") == 11, applied.stderr
        broken = (manifests / "3-team.yaml").read_text().replace("team_leader", "boss")
        assert "Unsupported value" in cluster.kubectl("apply", "-f", "-", input=broken).stderr
