"""The demo, and the whole walk from a package that is installed outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pointsman.demo import shop
from pointsman.demo.shop_servers import books
from tests.mcp.test_real_servers import walk
from tests.support.outside import ROOT, program
from tests.support.project import Project

UV = Path(sys.executable).with_name("uv")


@pytest.mark.integration
def test_the_demo_pays_what_it_says_ends_in_a_proof_and_leaves_the_user_alone(project, tmp_path):
    said = project.run("demo", "--keep", tmp_path / "kept", env={"POINTSMAN_CONFIG": "/no/such/file"}).stdout
    assert "scripted" in said and "Verified" in said and "Check 7 fails" in said
    assert [each["amount"] for each in books(tmp_path / "kept", "payments")] == [4200, 85000]
    assert list(project.folder.iterdir()) == [] and not (tmp_path / "home").exists()


@pytest.mark.integration
def test_the_demo_stops_rather_than_tell_of_what_did_not_happen(cli, monkeypatch):
    monkeypatch.setattr(shop, "POLICY", "default: deny\n")
    assert "the small refund is 'denied'" in cli.run("demo", status=1).stderr


def test_a_scenario_is_found_by_its_name(cli):
    assert "verified proof" in cli.run("demo", "--list").stdout
    assert "Did you mean `shop`" in cli.run("demo", "shpo", status=2).stderr
    assert "no scenario" in cli.run("demo", "scene", status=2).stderr
    assert "never uses the network" in cli.run("demo", "--live", status=2).stderr
    assert "not empty" in cli.run("demo", "--keep", "..", status=2).stderr


def repository_of_the_package(folder):
    """The working tree as a repository of its own, since a checkout may have no history, or changes."""
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = [program("git"), "-C", folder, "-c", "user.name=T", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run([*git, *words], check=True)
    return folder


@pytest.mark.integration
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("way", "mode"), [("wheel", "auto"), ("git", "legacy")])
async def test_the_walk_works_from_an_installed_package(project, tmp_path, way, mode):
    source, programs = repository_of_the_package(tmp_path / "source"), tmp_path / "venv/bin"
    package = f"git+{source.as_uri()}"
    if way == "wheel":
        subprocess.run([UV, "build", "-q", "--wheel", "--python", sys.executable, source], check=True)
        [package] = source.glob("dist/*.whl")
    subprocess.run([UV, "venv", "-q", "--python", sys.executable, programs.parent], check=True)
    install = [UV, "pip", "install", "-q", "--compile-bytecode", "--python", programs / "python"]
    subprocess.run([*install, "-c", ROOT / "requirements.lock", package, "mcp-server-git"], check=True)
    shutil.rmtree(source)
    installed = Project(project.folder, str(programs / "pointsman"))
    assert "verify" in installed.run("--help").stdout  # every command loads with none of the extras
    assert "shop" in installed.run("demo", "--list").stdout
    (elsewhere := programs.parent / "pointsman.yaml").write_text("store: postgresql://localhost/none")
    assert "pip install '.[postgres]'" in installed.run("pending", "--config", elsewhere, status=2).stderr
    await walk(installed, mode, str(programs / "mcp-server-git"))
