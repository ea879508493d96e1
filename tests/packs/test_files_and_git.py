"""The claims of the filesystem and git packs, against the real servers."""

import subprocess

import pytest

from tests.packs import servers
from tests.support.outside import program


class Folder:
    def __init__(self, path):
        self.path = path
        (path / "docs").mkdir(parents=True)
        self.write("notes.txt", "one\n")
        self.write("docs/a.txt", "a\n")

    def write(self, name, text):
        (self.path / name).write_text(text)

    def git(self, *words):
        return subprocess.check_output([program("git"), "-C", self.path, *words], text=True)

    def state(self):
        paths = [path for path in self.path.rglob("*") if ".git" not in path.parts]
        files = {path: path.is_file() and path.read_bytes() for path in paths}
        asked = [("status", "-sb"), ("for-each-ref",), ("ls-files", "-s")] * (self.path / ".git").exists()
        return files, [self.git(*words) for words in asked]


@pytest.fixture
async def files(packed, tmp_path):
    folder = Folder(tmp_path / "work")
    await packed.open("filesystem", servers.filesystem(folder.path))
    return folder


@pytest.fixture
async def repo(packed, tmp_path):
    folder = Folder(tmp_path / "work")
    folder.git("init", "-q", "-b", "main")
    folder.git("config", "user.name", "Olga")
    folder.git("config", "user.email", "olga@example.com")
    folder.git("add", ".")
    folder.git("commit", "-qm", "notes.txt")
    folder.git("branch", "other")
    await packed.open("git", servers.git(folder.path), "rules: [{tool: git_reset, then: allow}]")
    folder.call = lambda tool, lose=None, **args: packed.call(
        tool, lose, **{"repo_path": str(folder.path)} | args
    )
    return folder


async def test_reads_and_refusals_change_no_file(packed, files):
    files.write("caf\u00e9\u00e9", "")
    files.write("cafe\u0301e\u0301", "")
    before, file, edits = files.state(), {"path": "notes.txt"}, [{"oldText": "one", "newText": "two"}]
    for tool, args in {
        **dict.fromkeys(("read_file", "read_text_file", "read_media_file", "get_file_info"), file),
        **{tool: {"path": "."} for tool in ("list_directory", "list_directory_with_sizes", "directory_tree")},
        "read_multiple_files": {"paths": ["notes.txt"]},
        "search_files": {"path": ".", "pattern": "*"},
        "list_allowed_directories": {},
        "edit_file": file | {"edits": edits, "dryRun": True},
    }.items():
        read = await packed.call(tool, **args)
        assert (read.id, files.state()) == (None, before), tool
    for tool, args, words in [
        ("write_file", {"path": "../outside", "content": ""}, "Access denied"),
        ("write_file", {"path": "no/such/a", "content": ""}, ""),
        ("write_file", {"path": "docs", "content": ""}, "EISDIR"),
        ("write_file", {"path": "caf\u00e9e\u0301", "content": ""}, "Ambiguous"),
        ("edit_file", {"path": "missing", "edits": edits}, "ENOENT"),
        ("edit_file", file | {"edits": [*edits, {"oldText": "x", "newText": ""}]}, "Could not find"),
        ("move_file", {"source": "notes.txt", "destination": "docs/a.txt"}, "Destination already"),
        ("move_file", {"source": "missing", "destination": "b"}, "ENOENT"),
        ("move_file", {"source": "docs", "destination": "docs/inside"}, "EINVAL"),
        ("create_directory", file, "EEXIST"),
        ("create_directory", {"path": "notes.txt/a"}, "ENOTDIR"),
    ]:
        packed.sent = 0
        action = await packed.call(tool, **args)
        assert (action.reason, packed.sent, files.state()) == ("The tool refused it.", 1, before), (
            action.error
        )
        assert words in action.error


async def settles(packed, call, folder, writes, lose):
    for tool, args in writes:
        before, packed.sent = folder.state(), 0
        action = await call(tool, lose, **args)
        assert (action.state, packed.sent, folder.state() != before) == ("succeeded", 1, True), tool
        await packed.undo(action)
        assert folder.state() == before, tool


LOST = pytest.mark.parametrize("lose", ["reply", pytest.param("request", marks=pytest.mark.integration)])


@LOST
async def test_each_lost_write_to_files_is_settled_and_can_be_undone(packed, files, lose):
    writes = [
        ("write_file", {"path": "notes.txt", "content": "new"}),
        ("write_file", {"path": "new.txt", "content": ""}),
        ("edit_file", {"path": "notes.txt", "edits": [{"oldText": "one", "newText": "one $& $$"}]}),
        ("create_directory", {"path": "a"}),
        ("move_file", {"source": "docs", "destination": "moved"}),
    ]
    await settles(packed, packed.call, files, writes, lose)


async def test_a_lost_write_of_what_was_there_already_is_settled(packed, files):
    same = await packed.call("write_file", "reply", path="notes.txt", content="one\n")
    there = await packed.call("create_directory", "reply", path="docs")
    assert (same.state, there.state) == ("succeeded", "succeeded")


@pytest.mark.integration
@pytest.mark.parametrize("lose", ["reply", "request"])
async def test_each_lost_write_to_git_is_settled_and_can_be_undone(packed, repo, lose):
    repo.write("notes.txt", "two\n")
    repo.git("add", ".")
    repo.write("new.txt", "")
    repo.git("tag", "v1")
    writes = [
        ("git_add", {"files": ["new.txt"]}),
        ("git_reset", {}),
        ("git_commit", {"message": "Mend\n\nWhy\n"}),
        ("git_create_branch", {"branch_name": "work"}),
        ("git_checkout", {"branch_name": "other"}),
        ("git_checkout", {"branch_name": "v1"}),
    ]
    await settles(packed, repo.call, repo, writes, lose)


@pytest.mark.integration
async def test_reads_and_refusals_change_no_repository(packed, repo):
    repo.git("checkout", "-q", "--detach")
    repo.write("notes.txt", "two\n")
    repo.git("commit", "-qam", "second")
    repo.write("notes.txt", "mine\n")
    before = repo.state()
    for tool, args in {
        **{tool: {} for tool in ("git_status", "git_diff_unstaged", "git_diff_staged", "git_log")},
        "git_branch": {"branch_type": "all"},
        "git_diff": {"target": "main"},
        "git_show": {"revision": "main"},
    }.items():
        read = await repo.call(tool, **args)
        assert (read.id, read.state, repo.state()) == (None, "succeeded", before), tool
    for tool, args in [
        ("git_commit", {"message": "Nothing"}),
        ("git_commit", {"message": "Nothing", "repo_path": str(repo.path.parent)}),
        ("git_add", {"files": ["notes.txt", "../outside"]}),
        ("git_add", {"files": ["notes.txt", "missing"]}),
        ("git_create_branch", {"branch_name": "-x"}),
        ("git_create_branch", {"branch_name": "x", "base_branch": "-x"}),
        ("git_create_branch", {"branch_name": "x"}),
        ("git_create_branch", {"branch_name": "other", "base_branch": "main"}),
        ("git_checkout", {"branch_name": "missing"}),
        ("git_checkout", {"branch_name": "main"}),
    ]:
        packed.sent = 0
        action = await repo.call(tool, **args)
        assert (action.reason, packed.sent, repo.state()) == ("The tool refused it.", 1, before), action.error


@pytest.mark.integration
async def test_a_checkout_of_a_path_discards_no_edit_unasked(repo):
    repo.write("notes.txt", "mine\n")
    repo.write("docs/a.txt", "mine\n")
    before = repo.state()
    for name in (
        "notes.txt",
        "docs",
        "./docs/",
        ".",
        "*",
        ":/",
        ":/notes.txt",
        ":notes.txt",
        ":/(?#)*",
        "-f",
    ):
        action = await repo.call("git_checkout", branch_name=name)
        assert (action.state in ("held", "failed"), repo.state()) == (True, before), name


async def test_no_git_directory_is_made_or_configured_unasked(packed, files):
    """With `core.fsmonitor` in its config, `cd there && git status` would run a program."""
    files.git("init", "-q", "--bare", "bare")
    for path, state in {
        "docs/config": "succeeded",
        "docs/HEAD": "held",
        "bare/config": "held",
        ".gitconfig": "held",
    }.items():
        assert (await packed.call("write_file", path=path, content="x")).state == state, path
    assert (await packed.call("move_file", source="notes.txt", destination="docs/HEAD")).state == "held"
    assert (await packed.call("create_directory", path="docs/head")).state == "succeeded"


@pytest.mark.integration
async def test_a_commit_that_may_be_waiting_for_a_hook_is_not_sent_again(packed, repo):
    repo.write(".git/hooks/pre-commit", "#!/bin/sh\n")
    repo.write("notes.txt", "two\n")
    repo.git("add", ".")
    action = await repo.call("git_commit", "request", message="Mend")
    assert (action.effect, packed.sent) == ("not_ruled_out", 0)
