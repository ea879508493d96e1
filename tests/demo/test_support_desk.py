import csv
import json
import shutil
import subprocess

import pytest

from bench.leaks import leaked
from examples.stand_ins.hubspot import HubSpot
from examples.stand_ins.stripe import Stripe
from examples.support_desk import desk
from examples.support_desk.errors import DeskError
from examples.support_desk.lanes import DEFAULT_LANES, Lanes, read_labelled
from examples.support_desk.scoring import share
from pointsman import Gateway
from tests.support.outside import data
from tests.support.support_desk import EXAMPLE, desk_command, vendor_settings

LANES = Lanes.read(DEFAULT_LANES)
CLEAN = 'text,category\n"Où, my card?",card_arrival\n"Two\nlines",request_refund\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Export of March,\n\n" + CLEAN,
        'sep=;\n"text";"category"\nOù, my card?;card_arrival\n"Two\nlines";request_refund',
        'text\tcategory\nOù, my card?\tcard_arrival\n"Two\nlines"\trequest_refund',
        '\n Category ,Text,,\nCard_Arrival , "Où, my card?",,\n,,,\nrequest_refund,"Two\nlines"\n\n',
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it(tmp_path, saved):
    (tmp_path / "a.csv").write_bytes(saved.encode())
    clean = (["Où, my card?", "Two\nlines"], ["card_arrival", "request_refund"])
    assert read_labelled(tmp_path / "a.csv", LANES) == clean


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"", "empty"),
        (b"text,category\n", "no rows"),
        (b"message,category\nhi,age_limit\n", "no column named 'text'"),
        (b"text,Text,category\n", "more than one column"),
        (b"text,category\nhi, there,age_limit\n", "line 2: more values"),
        (CLEAN.encode() + b'"open,age_limit\n', "line 5.*quotes"),
        (CLEAN.encode() + b"hi,\n", "line 5: 'category' is empty"),
        (CLEAN.encode() + b"hi,other\n", "line 5.*has no lane"),
    ],
)
def test_otherwise_the_message_names_the_cause(tmp_path, saved, words):
    (tmp_path / "a.csv").write_bytes(saved)
    with pytest.raises(DeskError, match=words):
        read_labelled(tmp_path / "a.csv", LANES)


def test_an_unsure_guess_goes_to_review():
    lanes = [
        LANES.route(intent, sure).lane
        for intent in ("age_limit", "compromised_card")
        for sure in (True, False)
    ]
    assert lanes == ["automatic", "review", "blocked", "review"]


def test_wilson_intervals():
    assert share([True] * 81 + [False] * 182)["interval"] == [0.2553, 0.3662]  # Newcombe's (1998) example


def test_the_search_for_leaks_finds_parts_in_any_spelling(tmp_path):
    texts = ["I was charged twice,\nand the bank’s staff would not give my money back at all.", "Not mine"]
    for content, found in [
        (json.dumps(texts[0][6:]).encode(), 1),
        (texts[1].encode("utf-16"), 1),
        (b"I was charged once", 0),
    ]:
        (tmp_path / "file").write_bytes(content)
        assert leaked(texts, [tmp_path / "file"]) == found


@pytest.fixture
def vendors(project, monkeypatch):
    with Stripe() as payments, HubSpot() as tickets:
        for name, value in vendor_settings(payments, tickets).items():
            monkeypatch.setenv(name, value)
        shutil.copy(EXAMPLE / "pointsman.yaml", project.config)
        yield payments, tickets


async def test_no_prediction_makes_a_write(project, vendors):
    payments, tickets = vendors
    async with Gateway.open(project.config) as gateway:
        states = set()
        for intent in LANES.intents:
            payment, ticket = desk.Payment(payments.charge(4200)), tickets.open_ticket()
            states.add((await desk.handle(gateway, ticket, LANES.route(intent, True), payment)).get("state"))
    assert (states, payments.writes, tickets.writes) == ({None, "held"}, [], [])


@pytest.mark.parametrize(
    ("status", "verdict", "stage"), [("succeeded", "resolved", "4"), ("failed", "rolled_back", "1")]
)
async def test_an_approved_refund_plan(project, vendors, status, verdict, stage):
    payments, tickets = vendors
    payments.new_status = status
    payments.faults.append("lose_reply")
    ticket, payment = tickets.open_ticket(hs_pipeline_stage="1"), desk.Payment(payments.charge(4200))
    route = LANES.route("request_refund", True)
    project.run("init")
    async with Gateway.open(project.config) as gateway:
        task = (await desk.handle(gateway, ticket, route, payment))["id"]
    assert "It cannot be undone" in project.run("approve", task, "--yes").stdout
    async with Gateway.open(project.config) as gateway:
        assert (await gateway.task(task, agent=desk.AGENT, wait=120)).verdict == verdict
        again = await desk.handle(gateway, ticket, route, payment)
    assert ("already has a refund" in again["next"]) == (status == "succeeded")
    assert (len(payments.writes), tickets.tickets[ticket]["hs_pipeline_stage"]) == (1, stage)


@pytest.mark.integration
def test_training_routing_and_a_shadow_run(project, vendors):
    def run(*args):
        command, env = desk_command(*args)
        done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    with open(data("banking77") / "train.csv", newline="", encoding="utf-8") as file:
        kept = ("category", "country_support", "request_refund", "lost_or_stolen_card")
        rows = [row for row in csv.reader(file) if row[1] in kept]
    with open(project.folder / "own.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows(rows)
    assert run("train", "own.csv")["held_out"]["accuracy"] > 0.95
    messages = ["Which countries do you operate in?", "My card was stolen!", "Please refund my purchase."]
    (project.folder / "new.csv").write_text("\n".join(["text", *messages]))
    assert run("shadow", "new.csv")["would"] == {"answer": 1, "escalate": 1, "propose a refund": 1}
    payments, tickets = vendors
    assert payments.requests + tickets.requests == []
    assert (
        run("handle", tickets.open_ticket(content=messages[2]), "--charge", payments.charge(4200))["state"]
        == "held"
    )
