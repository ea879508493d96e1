"""The files under deploy/ and .github/, as far as they can be checked without running them."""

import json
import re
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from pointsman.config.load import load_config
from tests.http.running import Server
from tests.support.kube import manifests
from tests.support.outside import ROOT, conda_program, python_with
from tests.surface.observed import metric_names


def bill():
    return subprocess.check_output([sys.executable, ROOT / "deploy/sbom.py"], text=True)


def test_the_bill_of_materials_is_the_lock_file():
    components = {each["name"]: each for each in json.loads(bill())["components"]}
    locked = re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.M)
    assert {name: each["version"] for name, each in components.items()} == dict(locked)
    scopes = [components[name]["scope"] for name in ("msgspec", "cffi", "psycopg-binary", "pytest")]
    assert scopes == ["required", "required", "optional", "excluded"]


@pytest.mark.integration
def test_the_bill_of_materials_is_valid_cyclonedx():
    check = """
import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
sys.exit(bool(JsonStrictValidator(SchemaVersion.V1_6).validate_str(sys.stdin.read())))
"""
    command = [python_with("cyclonedx", "cyclonedx-python-lib[json-validation]"), "-c", check]
    texts = (text := bill()), text.replace('"excluded"', '"unheard-of"')
    assert [subprocess.run(command, input=each, text=True).returncode for each in texts] == [0, 1]


@pytest.mark.integration
def test_actionlint_passes_the_workflow():
    text, command = (ROOT / ".github/workflows/ci.yml").read_text(), [conda_program(*["actionlint"] * 2), "-"]
    texts = text, text.replace("needs: test", "needs: tset")
    assert [subprocess.run(command, input=each, text=True).returncode for each in texts] == [0, 1]


def test_the_shipped_configurations_load(project):
    (settings,) = [each for each in manifests() if each["kind"] == "ConfigMap"]
    project.write(settings["data"]["pointsman.yaml"])
    assert load_config(project.config).spec.keys.log.remote
    gateway = YAML(typ="safe").load(ROOT / "deploy/compose.yaml")["services"]["gateway"]
    assert load_config(ROOT / "deploy" / gateway["volumes"][0].partition(":")[0]).spec.public_url


def test_each_alert_uses_real_metrics_and_has_advice(tmp_path):
    with Server(tmp_path, config="version: 1").serving() as server:
        metrics = metric_names(server.http.get("/metrics").text)
    for rule in YAML(typ="safe").load(ROOT / "deploy/alerts.yaml")["groups"][0]["rules"]:
        assert f"| `{rule['alert']}` |" in (ROOT / "docs/reference/monitoring.md").read_text("utf-8")
        for name in re.findall(r"pointsman_\w+", rule["expr"]):
            assert re.sub("_(bucket|count|sum)$", "", name) in metrics, name


def test_the_tests_that_the_workflow_names_exist():
    named = re.findall(r"tests/\S+", (ROOT / ".github/workflows/ci.yml").read_text("utf-8"))
    listed = subprocess.run(["bash", "-c", f"ls -d {' '.join(named)}"], cwd=ROOT, capture_output=True)
    assert named and listed.returncode == 0, listed.stderr
