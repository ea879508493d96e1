"""A task's evidence, hypotheses, registers, shared state, memory and bundle."""

import asyncio
import json
import shutil
import zipfile

import pytest
from msgspec.structs import replace

from pointsman import PointsmanError
from pointsman.audit.erasure import erase
from pointsman.config.sections import BucketSpec
from pointsman.extensions.cases.bundling import make_bundle
from pointsman.extensions.cases.settings import EvidenceSpec
from pointsman.extensions.cases.storage import EvidenceStore
from pointsman.rules.canonical import sha256
from pointsman.verify.bundle import read_bundle, write_bundle
from tests.support.minio import KEYS, minio
from tests.support.plans import (
    ALLOW,
    REVIEW,
    admitted,
    assert_verifies,
    pass_stop,
    pay,
    plan,
    refunded,
    take_over,
)
from tests.support.project import text

SHORT = "stages: {gentle: [admission, approval]}\n"
TERMS = "    plan: {evidence: ['*.log']}\n"
CLAIMS = {"score": 84, "score_alt1": 84, "score_alt2": 84, "evidence": "source:CALL"}
sqlite_only = pytest.mark.parametrize("store_location", [".pointsman/store.db"])


@pytest.fixture
def write(tmp_path):
    def write(name, content="error 500"):
        (tmp_path / "evidence").mkdir(exist_ok=True)
        (tmp_path / "evidence" / name).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        return f"evidence/{name}"

    return write


async def opened(world, policy, **options):
    await world.open(policy)
    task = await admitted(world, **options)
    return task, world.gateway.case(task)


@sqlite_only
async def test_only_files_from_allowed_places_attach(world, write, tmp_path):
    _, case = await opened(world, ALLOW)
    marker = await case.attach(write("app.log"))
    (tmp_path / "evidence/link.log").symlink_to(tmp_path / "pointsman.yaml")
    for path in ("pointsman.yaml", "evidence/../pointsman.yaml", "evidence/link.log", ".pointsman/store.db"):
        with pytest.raises(PointsmanError, match="not in a place"):
            await case.attach(path)
    assert await case.attach("evidence/app.log") == marker
    assert [each["sha256"] for each in (await case.contents())["evidence"]] == [sha256(b"error 500")]
    for private in (".pointsman/store.db", ".POINTSMAN/store.db"):
        with pytest.raises(PointsmanError, match="not in a place"):
            EvidenceStore(tmp_path, lambda: EvidenceSpec(places=["."])).read_allowed(tmp_path / private)


@sqlite_only
async def test_a_recorded_read_is_the_gateways_own_and_masks_secrets(world):
    policy = ALLOW.replace("get_order: {effect: read", "get_order: {secrets: [payee], effect: read")
    task, case = await opened(world, policy + "rules: [{tool: find_refunds, then: gentle}]", agent="agent")
    await case.read("get_order", {"order_id": "A1"})
    kept = world.service.runtime.ctx.evidence_store.get((await world.show(task))["evidence"][0]["sha256"])
    assert json.loads(kept)["result"] == {"payee": "[secret]", "refunded": 0}
    for refused, words in (
        (case.read("refund", {"order_id": "A1", "amount": 1}), "Only a read"),
        (case.read("find_refunds", {"order_id": "A1"}), "does not allow this read"),
        (world.gateway.case(task, agent="other").read("get_order", {"order_id": "A1"}), "another agent"),
    ):
        with pytest.raises(PointsmanError, match=words):
            await refused
    assert world.shop.calls == ["get_order"]


@sqlite_only
async def test_a_hypothesis_cites_its_own_tasks_evidence(world, write):
    _, case = await opened(world, ALLOW)
    elsewhere = await world.gateway.case(await admitted(world, title="Other")).attach(write("app.log"))
    for cites in ([], [elsewhere], ["K0"], ["K99999"], ["app.log"]):
        with pytest.raises(PointsmanError, match="evidence"):
            await case.hypothesis("It was charged twice.", cites)


@pytest.mark.parametrize("fault", ["no hypothesis", "wrong evidence", "lost before", "lost after", "none"])
async def test_missing_evidence_blocks_a_plan(world, write, tmp_path, fault):
    task, case = await opened(world, SHORT + ALLOW + TERMS)
    cites = [await case.attach(write("app.txt" if fault == "wrong evidence" else "app.log"))]
    hypothesis = None if fault == "no hypothesis" else await case.hypothesis("It was charged twice.", cites)
    kept = tmp_path / ".pointsman/evidence" / sha256(b"error 500")
    if fault == "lost before":
        kept.unlink()
    submitted = await world.gateway.plan(plan(pay(), hypothesis=hypothesis), task=task)
    if fault in ("lost after", "none"):
        kept.write_text("error 500" if fault == "none" else "altered")
        await world.approve(task)
        await world.reaches(task, "resolved" if fault == "none" else "blocked")
    else:
        assert (submitted.verdict, world.shop.refunds) == ("blocked", [])
        hypothesis = await case.hypothesis("It was charged twice.", [await case.attach(write("app.log"))])
        await take_over(world, task)
        assert (await world.gateway.plan(plan(pay(), hypothesis=hypothesis), task=task)).state == "held"
    await assert_verifies(world)


async def test_a_plan_that_was_started_early_is_approved_only_after_a_takeover(world):
    await world.open(f"{REVIEW}    plan: {{recheck: true}}")
    task = await world.gateway.plan(checked := plan(pay(), expect=refunded(10)))
    await world.refund(task=task.id)
    assert (await world.gateway.plan(checked)).state == "blocked"
    await take_over(world, task.id)
    await world.gateway.plan(checked)
    await world.approve(task.id)
    await world.reaches(task.id, "resolved")


@sqlite_only
async def test_a_tool_with_terms_runs_only_in_a_plan_whose_checks_hold(world):
    check = "{tool: get_order, args: {order_id: args.order_id}, that: %s}"
    terms = f"    plan: {{before: {check % 'result.refunded == 0'}, after: {check % 'result.refunded < 50'}}}"
    await world.open(ALLOW + terms)
    assert "only as a step" in (await world.refund()).reason
    plans = [plan(pay(amount=99), retries={"expectation": 1}), plan(pay()), plan(pay(amount=1))]
    assert [(await world.gateway.plan(each)).verdict for each in plans] == [
        "rolled_back",
        "resolved",
        "blocked",
    ]
    assert (len(world.shop.refunds), world.shop.cancelled) == (2, ["R1"])
    await assert_verifies(world)


@pytest.mark.parametrize("stop", ["evidence", "{name: evidence, check_claims: true}"])
async def test_nothing_is_approved_straight_after_failed_evidence(world, write, stop):
    task, case = await opened(world, f"stages: {{gentle: [admission, {stop}]}}\n{ALLOW}")
    write("sources.json", {"CALL": "The call"})
    await case.submit([write("claims.json", CLAIMS)])
    review = (await world.show(task))["review"]
    failed = await case.submit([write("claims.json", CLAIMS | {"score": 85})])
    assert (failed["state"], len(failed["failures"])) == ("turned_back", 1)
    with pytest.raises(PointsmanError, match="not under review"):
        await world.service.vote(world.signed(review, "olga"))
    with pytest.raises(PointsmanError, match="claims"):
        await case.submit([write("unrelated.md")])
    assert (await case.submit([write("claims.json", CLAIMS)]))["state"] == "held"
    assert set((await world.show(task))["files"]) == {"evidence/claims.json", "evidence/sources.json"}
    await world.approve(task)
    await world.reaches(task, "resolved")
    await assert_verifies(world)


@pytest.mark.parametrize(("score", "waiting"), [(3, ["owner"]), (4, ["owner", "@pia"])])
async def test_a_high_risk_adds_its_person_to_the_next_review_only(world, score, waiting):
    task, case = await opened(world, ALLOW)
    await world.service.submit(task, {"a.md": "ab" * 32})
    await case.risk("Flooding", score, "Raise the bank.", "pia")
    await case.risk("Flooding", 1, "It is fine after all.", "olga")
    await case.right("map.png", "ODbL", "OpenStreetMap", "Its contributors")
    assert (await world.show(task))["review"]["waiting_for"] == waiting
    assert ((await world.approve(task))["state"] == "held") == (score == 4)
    if score == 4:
        await world.approve(task, "pia")
    view = await pass_stop(world, task)
    assert (view["state"], view["risks"][0]["score"], view["rights"][0]["licence"]) == ("open", score, "ODbL")
    for bad in ((0, "x", "pia"), (True, "x", "pia"), (5, " ", "pia"), (5, "x", "nobody")):
        with pytest.raises(PointsmanError):
            await case.risk("Bad", *bad)
    await assert_verifies(world)


async def test_of_writers_who_read_one_version_only_one_wins(world):
    task, case = await opened(world, f"state_writers: [planner]\nagent_roles: {{planner: [a, b]}}\n{ALLOW}")
    with pytest.raises(PointsmanError, match="no role"):
        await case.set_state("x", 0)
    gateways = [world.gateway, await world.start()]
    writes = [gateways[n % 2].case(task, agent="ab"[n % 2]).set_state({"n": n}, 0) for n in range(8)]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    (won,) = [each for each in outcomes if isinstance(each, dict)]
    assert {each.code for each in outcomes if each is not won} == {"version_conflict"}
    assert (await case.contents())["shared_state"] == won
    assert [f"K{row['index']}" for row in await world.log(id=task) if row["type"] == "state_set"] == [
        won["marker"]
    ]


async def test_memory_is_redacted_and_searched_in_english_and_chinese(world):
    await world.open(f"{ALLOW}    secrets: [note]")
    step = pay()
    step["args"]["note"] = "hunter2"
    failed = await world.gateway.plan(plan(step, expect=refunded(1), title="Timeouts in the payment queue"))
    other = await world.gateway.plan(plan(pay(), title="预处理配置导致评测漂移"))
    with pytest.raises(PointsmanError, match="once it has a verdict"):
        await world.gateway.case(await admitted(world)).lesson("Too soon.")
    assert await world.gateway.recall("canary") == []
    await world.gateway.case(failed.id).lesson(
        "Use a canary, 先灰度; a@b.org, 4242 4242 4242 4242, hunter2, token=abc"
    )
    for query, wanted in (
        ("timeout", failed),
        ("CANARIES", failed),
        ("灰度", failed),
        ("评测漂移", other),
        ("漂", other),
    ):
        assert [each["id"] for each in await world.gateway.recall(query)] == [wanted.id]
    assert (await world.gateway.recall("canary"))[0]["lessons"] == [
        "Use a canary, 先灰度; [redacted], [redacted], [secret], [redacted]"
    ]
    for query in ("hunter2", "度灰", "\"'(*:|&! NEAR", "the"):
        assert await world.gateway.recall(query) == []


async def test_erasing_a_task_takes_its_lessons_out_of_memory_at_once(world):
    await world.open(ALLOW)
    store, task = world.service.runtime.store, await world.gateway.plan(plan(pay()))
    await world.gateway.case(task.id).lesson("Ask Margarethe first.")
    assert await world.gateway.recall("Margarethe")
    await store.write(lambda tx: erase(tx, [task.id], "She asked."))
    assert await store.read(lambda tx: tx.query("SELECT body FROM memory WHERE tenant = ?")) == []
    assert (await world.gateway.recall("refund"))[0]["lessons"] == ["[erased]"]


@sqlite_only
async def test_an_erased_lessons_words_leave_the_stores_files(world):
    def stored():
        return b"".join(path.read_bytes() for path in world.path.parent.glob(".pointsman/store.db*"))

    await world.open(ALLOW)
    store, task = world.service.runtime.store, await world.gateway.plan(plan(pay()))
    await world.gateway.case(task.id).lesson("Ask Xqzwvk first.")
    assert await world.gateway.recall("Xqzwvk") and b"xqzwvk" in stored()
    await store.write(lambda tx: erase(tx, [task.id], "She asked."))
    await store.purge_erased()
    assert b"xqzwvk" not in stored().lower()


async def test_a_broken_memory_never_blocks_a_task(world):
    await world.open(ALLOW)
    await world.service.runtime.store.database.transact(
        lambda c, _: c.rows("CREATE TABLE memory (x TEXT)"), ""
    )
    assert (await world.gateway.plan(plan(pay()))).verdict == "resolved"
    with pytest.raises(PointsmanError):
        await world.gateway.recall("refund")
    assert (await world.gateway.plan(plan(pay(amount=2)))).verdict == "resolved"


@sqlite_only
@pytest.mark.filterwarnings("ignore:Duplicate name")
async def test_a_bundle_is_reproducible_and_holds_exactly_what_the_ledger_lists(world, write, tmp_path):
    task, case = await opened(world, ALLOW, title="<script>[x](y)")
    await case.attach(write("app.log"), "../../日志.log")
    runtime, path = world.service.runtime, tmp_path / "bundle.zip"
    first, again = [await make_bundle(runtime.ctx, runtime.engine.checkpoints, task) for _ in range(2)]
    path.write_bytes(first)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    artifact = next(iter(members))
    assert (first, read_bundle(path).problems, len(members)) == (again, [], 3)
    assert members["postmortem.md"].startswith(rb"# \<script\>\[x\](y)")
    for changed, words in (
        (members | {artifact: b"error 200"}, "does not have the hash"),
        (members | {"postmortem.md": b"All went well."}, "does not have the hash"),
        (members | {"extra.txt": b""}, "not listed"),
        (members | {"../up.txt": b""}, "safe path"),
        ({name: content for name, content in members.items() if name != artifact}, "is missing"),
    ):
        path.write_bytes(write_bundle(changed))
        assert words in " ".join(read_bundle(path).problems)
    path.write_bytes(first)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(artifact, members[artifact])
    assert "2 times" in read_bundle(path).problems[0]


async def test_an_agent_builds_a_case_over_mcp_and_an_outsider_checks_its_bundle(project):
    project.write("evidence: {from: [logs]}\n")
    project.run("init", "--as", "olga")
    (project.folder / "logs").mkdir()
    (project.folder / "logs/app.log").write_text("error 500")
    task = project.json("task", "open", "Mend it", "--grade", "gentle")["id"]
    async with project.proxy() as client:

        async def do(**args):
            return await client.call_tool("pointsman_case", {"task": task, **args})

        marker = json.loads(text(await do(do="attach", path="logs/app.log")))["marker"]
        assert (await do(do="hypothesis", text="It fails.")).is_error
        assert not (await do(do="hypothesis", text="It fails.\x1b[2J", cites=[marker])).is_error
    assert f"It fails.\\u001b[2J (cites {marker}), by agent" in project.run("show", task).stdout
    project.run("evidence", "bundle", task, "--out", "case.zip")
    (project.folder / "trust.json").write_text(project.run("trust").stdout)
    shutil.rmtree(project.folder / ".pointsman")
    project.run("verify", "case.zip", "--trust", "trust.json")
    with zipfile.ZipFile(project.folder / "case.zip", "a") as archive:
        archive.writestr("extra.txt", "")
    assert "extra.txt" in project.run("verify", "case.zip", "--trust", "trust.json", status=1).stdout


@pytest.mark.integration
def test_evidence_lives_in_s3(tmp_path):
    with minio(tmp_path, "cases") as (s3, endpoint):
        bucket = BucketSpec(**KEYS, bucket="cases", prefix="team", endpoint=endpoint, region="us-east-1")
        evidence_store = EvidenceStore(tmp_path, lambda: EvidenceSpec(s3=bucket))
        digest = evidence_store.put(b"error 500")
        assert (evidence_store.get(digest), evidence_store.get(sha256(b"other"))) == (b"error 500", None)
        s3.put_object(Bucket="cases", Key=f"team/{digest}", Body=b"altered")
        assert evidence_store.get(digest) is None
        with pytest.raises(PointsmanError, match="SignatureDoesNotMatch"):
            EvidenceStore(tmp_path, lambda: EvidenceSpec(s3=replace(bucket, secret_key="wrong-secret"))).put(
                b"x"
            )
