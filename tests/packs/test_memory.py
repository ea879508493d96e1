"""The memory pack, against the real server."""

import json
import random

import pytest

from pointsman.engine import rewind
from tests.packs import servers


def entity(name, *observations):
    return {"name": name, "entityType": "person", "observations": list(observations)}


def relation(one, other):
    return {"from": one, "to": other, "relationType": "knows"}


class Graph:
    """The server's file, which a person may edit too."""

    def __init__(self, path):
        self.path = path

    def set(self, records):
        lines = (json.dumps({"type": "entity" if "name" in each else "relation"} | each) for each in records)
        self.path.write_text("\n".join(lines))

    def get(self):
        records = [json.loads(line) for line in self.path.read_text().splitlines()]
        for record in records:
            del record["type"]
            record.get("observations", []).sort()
        return sorted(records, key=json.dumps)

    def put(self, record):
        self.set([*(each for each in self.get() if each.get("name", 0) != record.get("name")), record])


START = [entity("ada", "tea", "chess"), entity("bo"), relation("ada", "bo"), relation("new", "nobody")]
# Each names something that exists and something that does not. Two name the same thing twice.
WRITES = {
    "create_entities": {"entities": [entity("ada", "other"), entity("new", "b", "a")]},
    "create_relations": {"relations": [relation("ada", "bo"), relation("bo", "ada")]},
    "add_observations": {"observations": [{"entityName": "ada", "contents": ["tea", "golf"]}]},
    "delete_entities": {"entityNames": ["bo", "nobody"]},
    "delete_relations": {"relations": [relation("ada", "bo"), relation("bo", "bo"), relation("ada", "bo")]},
    "delete_observations": {
        "deletions": [
            {"entityName": name, "observations": ["tea", "never", "tea"]} for name in ("ada", "nobody")
        ]
    },
}


@pytest.fixture
async def graph(packed, tmp_path):
    made = Graph(tmp_path / "memory.jsonl")
    made.set(START)
    await packed.open("memory", servers.memory(made.path))
    return made


async def test_each_write_is_undone_exactly_even_if_its_reply_was_lost(packed, graph):
    start = graph.get()
    for tool, args in WRITES.items():
        results = []
        for lose in (None, "reply", "request"):
            packed.sent = 0
            action = await packed.call(tool, lose, **args)
            assert (action.state, packed.sent, graph.get() != start) == ("succeeded", 1, True), action.reason
            results.append(action.result)
            await packed.undo(action)
            assert graph.get() == start, tool
        assert results == [results[0]] * 3


async def test_a_persons_unrelated_edit_stops_no_undo_and_is_kept(packed, graph):
    edits = [entity("ada", "chess", "mine", "tea"), entity("cy"), relation("cy", "ada")]
    for tool, args in WRITES.items():
        graph.set(START)
        action = await packed.call(tool, **args)
        ada = next(each for each in graph.get() if each.get("name") == "ada")
        for record in (entity("ada", *ada["observations"], "mine"), *edits[1:]):
            graph.put(record)
        await packed.undo(action)
        assert graph.get() == sorted([*edits, *START[1:]], key=json.dumps), tool


async def test_no_undo_destroys_a_persons_edit(packed, graph):
    for tool, edit in [
        ("create_entities", entity("new", "a", "b", "mine")),
        ("create_entities", relation("bo", "new")),
        ("delete_entities", entity("bo", "mine")),
    ]:
        graph.set(START)
        action = await packed.call(tool, **WRITES[tool])
        graph.put(edit)
        with pytest.raises(AssertionError, match="changed since"):
            await packed.undo(action)
        assert edit in graph.get()


async def test_reads_and_a_refused_batch_change_nothing(packed, graph):
    before = graph.path.read_bytes()
    reads = {"read_graph": {}, "search_nodes": {"query": "a"}, "open_nodes": {"names": ["ada"]}}
    for tool, args in reads.items():
        read = await packed.call(tool, **args)
        assert (read.id, "ada" in str(read.result)) == (None, True)
    batch = [{"entityName": name, "contents": ["x"]} for name in ("ada", "nobody")]
    refused = await packed.call("add_observations", observations=batch)
    assert (refused.state, refused.effect, graph.path.read_bytes()) == ("failed", "none", before)


@pytest.mark.integration
async def test_a_large_graph_and_a_large_batch_are_no_obstacle(packed, graph):
    graph.set(
        [*(entity(f"e{n}", "x") for n in range(11_000)), *(relation(f"e{n}", "e0") for n in range(11_000))]
    )
    start = graph.get()
    for tool, args in {
        "create_entities": {"entities": [entity(f"new{n}", "x") for n in range(300)]},
        "create_relations": {"relations": [relation("e1", f"e{n}") for n in range(300)]},
        "add_observations": {
            "observations": [{"entityName": f"e{n}", "contents": ["y"]} for n in range(300)]
        },
        "delete_entities": {"entityNames": ["e5"]},
    }.items():
        action = await packed.call(tool, **args)
        assert action.state == "succeeded", action.reason
        await packed.undo(action)
    assert graph.get() == start


@pytest.mark.integration
@pytest.mark.parametrize("seed", range(4))
async def test_random_writes_are_undone_newest_first(packed, graph, seed):
    chance, names, facts = random.Random(seed), ["ada", "bo", "new", "nobody"], ["tea", "chess", "golf"]

    def some(values):
        return chance.sample(values, chance.randint(1, 2))

    def relations():
        return {"relations": [relation(name, chance.choice(names)) for name in some(names)]}

    makers = {
        "create_entities": lambda: {"entities": [entity(name, *some(facts)) for name in some(names)]},
        "create_relations": relations,
        "add_observations": lambda: {
            "observations": [{"entityName": name, "contents": some(facts)} for name in some(names)]
        },
        "delete_entities": lambda: {"entityNames": some(names)[:1]},
        "delete_relations": relations,
        "delete_observations": lambda: {
            "deletions": [{"entityName": name, "observations": some(facts)} for name in some(names)]
        },
    }
    history = []
    for tool in chance.choices(list(makers), k=25):
        before = graph.get()
        history.append((await packed.call(tool, chance.choice([None, "reply"]), **makers[tool]()), before))
    for action, before in reversed(history):
        if action.state != "failed":
            await packed.undo(action)
        assert graph.get() == before


async def test_a_dry_run_tells_apart_two_calls_that_watch_through_the_same_read(packed, graph):
    for name in ("one", "two"):
        await packed.call("create_entities", entities=[entity(name)])
    ctx = packed.world.gateway._runtime.ctx
    actions = await ctx.store.read(lambda tx: list(tx.actions()))
    assert [step.left for step in await rewind.foresee(ctx, actions[::-1])] == [None, None]
