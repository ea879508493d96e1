"""The end user for whom an agent acts."""

import time

import pytest
from joserfc.jwk import ECKey

from pointsman import PointsmanError
from tests.http.running import Server
from tests.http.test_oidc import issuer, signed  # noqa: F401


@pytest.mark.integration
def test_only_a_verified_token_names_the_user(issuer, tmp_path):  # noqa: F811
    issuer.publish(key := ECKey.generate_key(auto_kid=True))
    server = Server(tmp_path, f"oidc: {{issuer: '{issuer.url}', user_audience: app, audience: gateway}}")

    def token(**claims):
        good = {"iss": issuer.url, "aud": "app", "sub": "ann", "exp": int(time.time()) + 600}
        return signed(key, "ES256", **good | claims)

    own = server.json("agents", "add", "helper", "--yes")["token"]
    with server.serving(), server.client(own) as bot:
        args, anns = {"order_id": "A", "amount": 200}, token()
        held = [bot.for_user(anns).call("refund", args)]
        held.append(bot.call("refund", args | {"order_id": "B"}, context={"user": "ann"}))
        assert [server.json("show", each.id)["user"] for each in held] == ["ann", None]
        for wrong in (token(aud="other"), token(aud=["app", "gateway"]), token(exp=1), token(roles="agent")):
            with pytest.raises(PointsmanError, match="end user's token"):
                bot.for_user(wrong).call("refund", args)
        call = {"name": "refund", "arguments": args}
        over_mcp = server.http.post(
            "/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            headers={
                "Authorization": f"Bearer {own}",
                "Pointsman-User-Token": anns,
                "Accept": "application/json, text/event-stream",
            },
        )
        assert held[0].id in over_mcp.text
        assert "once_per" not in over_mcp.text  # as it would say to any other caller
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and anns.encode() in path.read_bytes()]
