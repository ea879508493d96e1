"""What people type reaches a tool as they typed it, or is refused with its line."""

import json

import pytest

from pointsman.cli.output import json_value
from pointsman.config.files import YamlFile
from pointsman.config.load import load_config
from pointsman.rules.errors import BadInput

RETYPED = ["007", "02134", "+49", "1.10", "1e3", "0x1F", "1_000", "0o7", "0b1", ".5", "5.", "-0", "1.5E3"]
RETYPED += ["0.12345678901234567890123", "~", "Null", "TRUE", ""]
CUT = ["order #1042", "order  #1042", "order # 1042", "post to #general", "#1042", "5 #12", "&more text"]
TEXT = ["12:30", "2031-03-01", "2031-03-01T10:00:00Z", "no", "on", "1.2.3", "a#b", "=", "<<", "+49 30 1"]


def plan(value, key="note"):
    return f"title: A\nsteps:\n  - id: a\n    tool: note\n    args:\n      {key}: {value}\n"


@pytest.mark.parametrize("typed", RETYPED + CUT)
def test_a_plans_value_that_would_change_is_refused_and_quotes_mend_it(tmp_path, typed):
    (path := tmp_path / "plan.yaml").write_bytes(plan(typed).replace("\n", "\r\n").encode("utf-8-sig"))
    with pytest.raises(BadInput, match=r"line 6: steps\[0\]\.args\.note: .*quote"):
        YamlFile(path)
    path.write_text(plan(f"'{typed}'"))
    assert YamlFile(path).document["steps"][0]["args"] == {"note": typed}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("title: Refund order #1042", 1),
        ("title: A\nprotected:\n  - order #1042", 3),
        ("title: A\ncontext: {zip: 02134}", 2),
        ("title: A\nexpect:\n  - {args: {rows: [{zip: 02134}]}}", 3),
        ("title: A\nsteps:\n  - {args: {note: order #1042}}\n  - {id: b}", 3),
        ("title: A\nsteps:\n  - {args: {note: Sorry, Ada}}", 3),
        ("title: A\nsteps:\n  - {bind: {day: 2031-03-01}}", 3),
        ("%YAML 1.1\n---\ncontext: {at: 12:30}", 3),
    ],
)
def test_every_part_of_a_plan_is_read_so(tmp_path, text, line):
    (path := tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(BadInput, match=f"line {line}: .*quote"):
        YamlFile(path)


def test_what_is_not_refused_arrives_as_typed_whatever_comments_follow(cli, tiny):
    cli.write(tiny.upstream + "default: allow")
    lines = [f"{each}  # a comment" for each in TEXT] + ["7 #cents", "-1.5 # 2 items", "1.0", "null", "true"]
    (cli.folder / "plan.yaml").write_text(plan("".join(f"\n        - {line}" for line in lines), "all"))
    cli.run("plan", "run", "plan.yaml")
    assert json.dumps([*TEXT, 7, -1.5, 1.0, None, True]) in json.dumps(tiny.calls)
    (cli.folder / "plan.yaml").write_text(plan("007"))
    assert "line 6" in cli.run("plan", "run", "plan.yaml", status=2).stderr
    assert len(tiny.calls) == 1


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"tools:\n  a: {{undo: {{tool: b, args: {{x: {x}}}}}}}"
            for x in ("007", "'007'", "1.10", "2031-03-01")
        ),
        "tools:\n  a: {plan: {after: {tool: b, that: true, args: {x: +49}}}}",
        "upstreams: \n  a: {plugin: p, settings: {account: 007}}",
        "upstreams:\n  a: {command: [x, --room, ops #1]}",
        "upstreams:\n  a:\n    command:\n      - x\n      - ops #hush",
        "upstreams:\n  a:\n    command: [x]\n    env:\n      PASSWORD: hush #9",
        "rules:\n  - then: deny\n    when: args.note == 'order #1042'",
        "tests:\n  - {tool: a, args: {zip: 02134}, expect: gentle}",
    ],
)
def test_the_configuration_refuses_them_too_and_a_halt_still_works(cli, text):
    cli.run("init")
    cli.write(text + "\n")
    for command in ("check", "apply"):
        said = cli.run(command, status=2).stderr
        assert f"line {text.count(chr(10)) + 1}: " in said and "quotes" in said and "hush" not in said
    if "ops #1]" not in text:  # which is not YAML at all
        cli.run("halt")


def test_comments_and_numbers_that_reach_no_tool_change_nothing(cli):
    clean = "default: allow\nbudgets: [{name: b, limit: 500000, window: 1h}]\n"
    clean += """tools: {a: {undo: {tool: b, args: {x: '"007"', y: true, z: 1 - 2}}}}\n"""
    cli.write(clean + "rules:\n  - when: args.a > 1\n    then: deny\n    reason: See")
    digest = load_config(cli.config).policy.digest
    cli.write(
        clean.replace("500000", "500_000").replace("allow", "allow #for now").replace("true", "True")
        + "rules:\n  - when: args.a > 1 #cents\n    then: deny #1\n    reason: See #12\n"
        + "upstreams:\n  a:\n    command: [x] #it\n    env:\n      A: ${HOME} #mine\n      B: b # yours\n"
    )
    assert load_config(cli.config).policy.digest == digest
    cli.write("rules:\n  - then: deny\n    reason: See #12")
    assert "Warning: Line 3: ` #` begins a comment" in cli.run("check").stdout


def test_a_bare_number_on_the_command_line_is_sent_as_typed_or_refused():
    for typed in ("007", "+49", "1.10", "1e3", "0x1F", "1_000", ".5", "-0"):
        with pytest.raises(BadInput, match="double quotes"):
            json_value(typed, "--set a")
        assert json_value(f'"{typed}"', "--set a") == typed
    assert [json_value(each, "") for each in ("1.1", " -7", '{"a": 1.10}')] == [1.1, -7, {"a": 1.1}]
