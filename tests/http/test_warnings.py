"""Through a server, `apply` and `halt` know its tools."""

import json


def test_apply_warns_and_refuses_by_the_servers_schemas(server, tmp_path):
    changed, text = tmp_path / "next.yaml", server.config.read_text()
    changed.write_text(text + "  - {tool: refund, when: args.amount == '5', then: deny}\n")
    assert "can never match" in server.remotely("apply", "--config", changed, "--yes", status=2).stderr
    changed.write_text(text + "  - {tool: no_such_*, then: deny}\n")
    assert "a tool that matches `no_such_*`" in server.remotely("apply", "--config", changed, status=2).stdout


def test_a_misspelt_halt_is_recorded_and_names_the_nearest(server):
    told = json.loads(server.remotely("halt", "--tool", "refnud", "--json", status=1).stdout)
    server.remotely("resume", "--tool", "refnud", "--yes")
    assert (told["scope"], told["nearest"]) == ("tool:refnud", "refund")
