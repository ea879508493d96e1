"""One seeded history: an agent's random calls with a person's edits and kills among them, then a rewind."""

import random
import time
from contextlib import suppress
from subprocess import CalledProcessError

_NAMES = ("ada", "bo", "cy", "di")
_FACTS = ("tea", "chess", "golf")
_SHARED = ("shared/plan.txt", "shared/new.txt")


class History:
    """The person edits files that the agent writes too, and the outcome is known exactly.

    If it is `wild`, the person also edits, deletes, commits and pushes anything. Then no outcome is known,
    but the edits must survive, and the dry run must be right.
    """

    def __init__(self, place, seed, wild=False):
        self.place, self.random, self.wild = place, random.Random(seed), wild
        self.told, self.actions, self._count, self._typical_s = [], 0, 0, 0.03
        self._on_shared, self._stay = {name: [] for name in _SHARED}, set()
        self._has_staged = False
        place.reset()
        time.sleep(0.002)  # so that `since` leaves out the history before
        self.since = time.time_ns() // 1_000_000

    def _fresh(self, stem):
        self._count += 1
        return f"{stem}{self._count}"

    def _some(self, choices):
        return self.random.sample(choices, self.random.randint(1, min(2, len(choices))))

    def _paths(self):
        """The files and folders that are the agent's to play with."""
        real, files, folders = self.place.real, [], []
        for path in real.paths():
            name = path.relative_to(real.folder).as_posix()
            if name.split("/")[0] not in ("shared", "mine", ".gitignore", "my-staged"):
                (folders if path.is_dir() else files).append(name)
        return files or ["none"], folders

    def _file_call(self):
        pick, (files, folders) = self.random.choice, self._paths()
        new = pick(["", *(f"{each}/" for each in folders)]) + pick(["a", "b", "é c", self._fresh("n")])
        text = self._fresh("alpha ") + pick(["", "\n", "\r\n"])
        return pick(
            [
                *[("write_file", {"path": pick(files), "content": text})] * 2,
                ("write_file", {"path": new, "content": text}),
                ("write_file", {"path": pick(_SHARED), "content": text}),
                ("edit_file", {"path": pick(files), "edits": [{"oldText": "alpha", "newText": text}]}),
                ("create_directory", {"path": new + pick(["", "/deeper"])}),
                ("move_file", {"source": pick(files), "destination": new}),
                ("move_file", {"source": pick(folders or files), "destination": self._fresh("moved")}),
            ]
        )

    def _git_call(self):
        pick, real = self.random.choice, self.place.real
        branches = sorted(path.name for path in (real.folder / ".git/refs/heads").iterdir())
        tool, args = pick(
            [
                ("git_add", {"files": self._some(self._paths()[0])}),
                *[("git_add", {"files": ["."]})] * 2,
                *[("git_commit", {"message": self._fresh("Commit ")})] * 3,
                ("git_reset", {}),
                ("git_create_branch", {"branch_name": self._fresh("branch")}),
                *[("git_checkout", {"branch_name": pick(branches)})] * 3,
            ]
        )
        return tool, args | {"repo_path": str(real.folder)}

    def _memory_call(self):
        pick, some = self.random.choice, self._some
        entities = [{"name": n, "entityType": "person", "observations": some(_FACTS)} for n in some(_NAMES)]
        relations = [{"from": pick(_NAMES), "to": name, "relationType": "knows"} for name in some(_NAMES)]
        name = pick([*_NAMES, "shared"])
        return pick(
            [
                ("create_entities", {"entities": entities}),
                ("delete_entities", {"entityNames": some(_NAMES)}),
                ("create_relations", {"relations": relations}),
                (
                    "delete_relations",
                    {"relations": [*relations, {**relations[0], "from": "ada", "to": "bo"}][-2:]},
                ),
                ("add_observations", {"observations": [{"entityName": name, "contents": some(_FACTS)}]}),
                ("delete_observations", {"deletions": [{"entityName": name, "observations": some(_FACTS)}]}),
            ]
        )

    def choose_call(self):
        return self.random.choice([self._file_call] * 3 + [self._git_call] * 3 + [self._memory_call] * 2)()

    def call(self, tool, args, killed=False):
        """Returns the action's state, unless it was killed."""
        delay_s, began = self.random.uniform(0, self._typical_s) if killed else None, time.monotonic()
        answer = self.place.ask("call", tool, args, kill_after_s=delay_s) or {"state": "killed"}
        self.told.append((tool, args, answer))
        if answer["state"] == "succeeded":
            self.actions, self._typical_s = self.actions + 1, time.monotonic() - began
            self._on_shared.get(args.get("path"), []).append(answer["id"])
        return answer["state"]

    def _edit(self):
        """Made alike to the real state and to the expected one."""
        kind, text = (
            self.random.choice(["file", "shared", "shared", "fact", "entity", "stage"]),
            self._fresh("mine "),
        )
        name = self.random.choice(_SHARED if kind == "shared" else ["mine/diary", "mine/list"])
        self.told.append(("person", kind, name))
        for copy in (self.place.real, self.place.expected):
            if kind in ("file", "shared"):
                copy.write(name, text.encode(), 0o660)
            elif kind == "stage" and not self._has_staged:
                copy.write("my-staged", text.encode())
                copy.git("add", "my-staged")
            elif kind == "entity":
                entity = {"type": "entity", "name": text, "entityType": "note", "observations": []}
                copy.set_records([*copy.records(), entity])
            elif kind == "fact":
                _add_fact(copy, "shared", text)
        self._has_staged |= kind == "stage"
        self._stay.update(self._on_shared.get(name, ()))

    def _wild_edit(self):
        real, pick, text = self.place.real, self.random.choice, self._fresh("mine ")
        kind, (files, folders) = (
            pick(["write", "write", "add", "delete", "commit", "push", "fact"]),
            self._paths(),
        )
        name = f"{pick(folders or ['.'])}/{text}" if kind == "add" else pick(files)
        self.told.append(("person", kind, name))
        with suppress(OSError, CalledProcessError):
            if kind in ("write", "add"):
                real.write(name, text.encode())
            elif kind == "delete":
                (real.folder / name).unlink()
            elif kind == "commit":
                real.git("commit", "-qam", text, "--allow-empty")
            elif kind == "push":
                real.git("update-ref", "refs/remotes/origin/main", "HEAD")
            else:
                _add_fact(real, pick(_NAMES), text)

    def play(self, length, kill=False):
        """A kill ends the agent's work, or the agent goes on once its call is settled."""
        kill_at = self.random.randrange(length // 2, length) if kill else None
        for number in range(length):
            if self.random.random() < 0.2:
                self._wild_edit() if self.wild else self._edit()
            tool, args = self.choose_call()
            while number == kill_at and args.get("path") in _SHARED:  # its ID would not be known
                tool, args = self.choose_call()
            if self.call(tool, args, killed=number == kill_at) == "killed":
                if self.random.random() < 0.5:
                    return
                self.place.ask("rest")

    def rewind(self, kill=False):
        """Returns what was foreseen, and the steps that were left against that."""
        outlook = self.place.ask("foresee", self.since, True)
        if outlook["change"] is None:
            return outlook, []
        proposal = self.place.ask("approve", outlook["change"])
        if kill:
            lasts_s = self._typical_s * len(outlook["to_undo"])
            self.place.ask("follow", proposal, kill_after_s=self.random.uniform(0, lasts_s))
        progress = self.place.ask("follow", proposal)
        return outlook, progress["left"] + progress["to_undo"]

    def faults(self, kill=False):
        """Rewind it, and say what is wrong."""
        real = self.place.real
        before = real.state()
        outlook, unforeseen = self.rewind(kill)
        after, left = real.state(), {step["id"] for step in outlook["left"]}
        found = [f"It was to go, but was left: {step}" for step in unforeseen]
        if left and (again := self.place.ask("foresee", self.since)["to_undo"]):
            found.append(f"These were left needlessly: {again}")
        if self.wild:
            lost = _edits_in(before) - _edits_in(after)
            lost = {each for each in lost if not real.git("log", "--all", "-1", "-S", each)}
            return found + [f"The person's edit {each!r} is lost." for each in lost]
        if left != self._stay:
            found.append(f"It should leave {sorted(self._stay)}, not {outlook['left']}")
        expected = self.place.expected.state()
        differ = sorted(
            name for name in after.keys() | expected.keys() if after.get(name) != expected.get(name)
        )
        return found + [f"{name} is {after.get(name)!r}, not {expected.get(name)!r}" for name in differ]


def _add_fact(copy, name, text):
    records = copy.records()
    for record in records:
        record.get("observations", []).extend([text] * (record.get("name") == name))
    copy.set_records(records)


def _edits_in(state):
    """The person's texts that are whole files, or in the graph."""
    texts = (each[1] for each in state.values() if isinstance(each, tuple) and isinstance(each[1], bytes))
    facts = (word for line in state["(graph)"] for word in line.split('"'))
    return {
        text for text in (*(each.decode("latin-1") for each in texts), *facts) if text.startswith("mine ")
    }


def check(place, seed, *, wild=False, kill_call=False, kill_rewind=False):
    """Returns the history, and its faults."""
    history = History(place, seed, wild)
    history.play(history.random.randint(4, 14), kill_call)
    return history, history.faults(kill_rewind)
