"""The manual leaves nothing out, its tables are the code's, and its links lead somewhere."""

import re
from typing import get_args

import pytest

import pointsman
from pointsman.config.settings import json_schema
from pointsman.http.app import OPERATIONS
from pointsman.ledger import entries
from pointsman.ledger.proof import Trust
from pointsman.rules.actions import Call, Charge, Look, Passport
from pointsman.rules.governance import Change
from pointsman.rules.lifecycle import NEXT
from pointsman.rules.reviews import Review, Vote
from pointsman.rules.tasks import PlanSeal, Submission
from pointsman.service.promises import after_lost_reply
from pointsman.verify.checks import CLAIMS
from tests.manual import generate
from tests.manual.pages import PAGES, blocks, prose, read
from tests.manual.reader import load_yaml
from tests.support.outside import ROOT
from tests.surface.commands import leaves

IN_EVERY_ENTRY = {"v", "time", "subject", "prev", "after", "state", "reason", "agent", "person"}
RECIPES_PROMISE = {
    "refund": "sends it again with the same key",
    "create_ticket": "waits 2m, looks again",
    "set_label": "sends it again",
    "payout": "looks it up with list_payouts",
    "deploy": "never sends it again",
    **dict.fromkeys(("send_email", "request", "charge"), "never sends it again"),
}


def words_in_code():
    manual = "\n".join(map(read, PAGES))
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", manual, re.S))))


def test_every_key_command_and_exported_name_is_in_the_manual():
    schema = json_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    commands = {word for name, _ in leaves() for word in name.split()}
    assert sorted({*keys, *commands, *pointsman.__all__} - words_in_code()) == []


def test_the_generated_pages_are_current():
    stale = [page for page, text in generate.pages().items() if read(page) != text]
    assert stale == [], "Run `make docs`."


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_a_readme_lists_every_page(readme):
    assert [page for page in PAGES if page != readme and f"]({page})" not in read(readme)] == []


@pytest.mark.parametrize(
    "page", [*PAGES, "CONTRIBUTING.md", "SECURITY.md", "examples/support_desk/README.md"]
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def leads(link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.M)
        return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

    assert [link for link in re.findall(r"\]\(([^):]+)\)", prose(page)) if not leads(link)] == []


def test_the_table_of_states_is_the_lifecycles():
    table = read("docs/reference/actions.md").partition("| Next |")[2].partition("\n\n")[0]
    rows = {
        state: re.findall(r"`(\w+)`", to)
        for state, to in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", table, re.M)
    }
    assert set(rows) == {state for states in NEXT.values() for state in states}
    assert rows == {state: list(NEXT.get(state, ())) for state in rows}


def test_the_table_of_checks_is_the_verifiers():
    for check, claim in CLAIMS.items():
        assert f"| {check.value} | `{check.name.lower()}` | {claim} |" in read("docs/reference/proofs.md")


def test_the_table_of_routes_is_the_servers():
    table = read("docs/reference/server.md").partition("| For | `GET` | `POST` |")[2].partition("\n\n")[0]
    listed = {
        (method, "/v1" + path.replace("ID", "{id}"))
        for row in table.strip().splitlines()
        for method, cell in zip(("GET", "POST"), row.split("|")[2:4], strict=True)
        for path in re.findall(r"`(.*?)`", cell)
    }
    assert listed == {(each.method, each.path) for each in OPERATIONS}


def test_every_recipe_makes_its_promise(tmp_path):
    promised = {
        name: after_lost_reply(contract)[0]
        for block in blocks("docs/reference/contracts.md")
        if block.language == "yaml"
        for name, contract in load_yaml(block, tmp_path).policy.spec.tools.items()
        if contract.effect == "write"
    }
    assert promised.keys() == RECIPES_PROMISE.keys()
    assert [name for name, words in RECIPES_PROMISE.items() if words not in promised[name]] == []


def test_every_entry_change_and_field_is_specified_and_known_to_the_browsers_verifier():
    formats = read("docs/reference/formats.md")
    scripts = "".join(path.read_text("utf-8") for path in (ROOT / "docs/verifier").glob("*.js"))
    for kind in (*entries.KINDS, *get_args(Change)):
        tag = kind.__struct_config__.tag
        row = re.search(rf"^\| `{tag}` \|.*", formats, re.M)
        assert row and f'"{tag}"' in scripts, tag
        assert set(kind.__struct_fields__) - IN_EVERY_ENTRY <= set(re.findall(r"`(\w+)`", row[0])), tag
    for kind in (Call, Charge, Look, Passport, Review, Vote, PlanSeal, Submission, Trust):
        assert set(kind.__struct_fields__) <= set(re.findall(r"`(\w+)`", formats)), kind
