import os
import random

import pytest

from pointsman.engine.local.protected import CLIENTS, is_protected


@pytest.fixture
def top(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path


def make(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    return str(path)


def test_every_name_is_protected_however_it_is_spelled(top):
    rng = random.Random(1)
    for name in [".git", ".git/config", "pointsman.yaml", ".pointsman/key", *sum(CLIENTS.values(), ())]:
        mixed = "".join(rng.choice([letter, letter.upper()]) for letter in name)
        odd = [
            f"x/../{name}",
            f"{name}. ",
            f"{name}::$DATA",
            name.replace("i", "\u200ci"),
            name.replace("s", "ſ"),
        ]
        for spelling in (name, mixed, rng.choice(odd)):
            assert is_protected(f"{top}/project/{spelling}", []), spelling
    assert "Claude Code" in is_protected("~/.claude/settings.json", [])


@pytest.mark.parametrize(
    "name",
    [
        *(".gitignore", ".github/ci.yml", "repo.git.txt", "settings.json", "src/mcp.json", "CLAUDE.md"),
        *(".vscode/launch.json", ".claude/plans/a.md", "my-pointsman.yaml", "keys2/a", "code", "a\0\ud800"),
    ],
)
def test_ordinary_files_are_not(top, name):
    make(top / ".git/config")
    make(top / ".vscode/settings.json")
    assert is_protected(f"{top}/{name}", [str(top / "keys")], whole_tree=True) == ""


def test_links_are_seen_through_in_both_directions(top):
    make(top / "p/.git/hooks/x")
    dotfile = make(top / "dotfiles/claude.json")
    (top / "caf\u00e9").symlink_to("p/.git/hooks")
    (top / "dangling").symlink_to("p/.mcp.json")
    for name in ("caf\u00e9/new", "cafe\u0301/new", "caf\u00e9/../config", "dangling"):
        assert is_protected(f"{top}/{name}", []), name
    assert not is_protected(dotfile, [])
    (top / "user/.claude").mkdir(parents=True)
    (top / "user/.claude/settings.json").symlink_to(dotfile)
    assert is_protected(dotfile, [])
    assert is_protected(str(top / "dotfiles"), [], whole_tree=True)
    os.link(make(top / "p/.mcp.json"), top / "p/hard")
    assert is_protected(str(top / "p/hard"), [])


def test_own_paths_and_moved_settings(top, monkeypatch):
    (top / "alias").symlink_to("state")
    own = [str(top / "alias/cl\u00e9s")]
    assert is_protected(f"{top}/STATE/cle\u0301s/new", own)
    assert not is_protected(f"{top}/state", own)
    assert is_protected(f"{top}/state", own, whole_tree=True)
    assert not is_protected(f"{top}/codex/config.toml", [])
    monkeypatch.setenv("CODEX_HOME", f"{top}/codex")
    assert is_protected(f"{top}/codex/config.toml", [])


def test_a_whole_tree_counts_what_it_holds_or_would_bring_into_force(top):
    make(top / "p/plain/file")
    make(top / "p/deep/.cursor/mcp.json")
    assert not is_protected(str(top / "p"), [])
    assert "Cursor" in is_protected(str(top / "p"), [], whole_tree=True)
    assert not is_protected(str(top / "p/plain"), [], whole_tree=True)
    assert not is_protected(str(top / "p/.claude"), [])
    assert is_protected(str(top / "p/.claude"), [], whole_tree=True)
