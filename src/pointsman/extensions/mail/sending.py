"""The tool `send_mail`: one message over one connection, and what each answer of the server proves."""

import asyncio
import re
import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.header import Header
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate, parseaddr
from typing import Any

from pointsman.config.sections import KEY_ARG
from pointsman.engine.catalog import Schema
from pointsman.extensions.mail.settings import SmtpSpec
from pointsman.rules.errors import BadInput
from pointsman.rules.text import shorten
from pointsman.rules.tools import Reply, Tool, ToolName
from pointsman.upstreams.registry import UpstreamStart

# No % or !, with which a relay would pass it on to another domain, and no ?, which begins an encoded word.
_ADDRESS = r"[A-Za-z0-9#$&'*+/=^_`{|}~-]+(\.[A-Za-z0-9#$&'*+/=^_`{|}~-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*"
_ONE_LINE = {"not": {"pattern": "[\\x00-\\x1f\\x7f\\x85\u2028\u2029]"}}
_ADDRESSES = {
    "type": "array",
    "maxItems": 100,
    "items": {"type": "string", "maxLength": 254, "pattern": f"^{_ADDRESS}$", **_ONE_LINE},
}
_SCHEMA = {
    "type": "object",
    "properties": {
        "to": _ADDRESSES | {"minItems": 1, "description": "Bare addresses, such as ana@example.com."},
        "cc": _ADDRESSES,
        "bcc": _ADDRESSES,
        "subject": {"type": "string", "maxLength": 900, "description": "One line.", **_ONE_LINE},
        "body": {"type": "string", "description": "Plain text."},
    },
    "required": ["to", "subject", "body"],
    "additionalProperties": False,
}
_STEP_S = 10  # for each step before the message, so that a silent server is a plain failure
_ACCEPTANCE_S = 600  # RFC 5321 gives a server this long to answer the message


def tools(spec: SmtpSpec, start: UpstreamStart) -> Sequence[Tool]:
    return [SendMail(start.named("send_mail"), spec)]


class SendMail:
    pinned = True  # so that another sender or server must be accepted
    interruptible = False

    def __init__(self, name: ToolName, spec: SmtpSpec) -> None:
        self.name, self._spec, self._sender = name, spec, parseaddr(spec.sender)
        if not re.fullmatch(_ADDRESS, self._sender[1]) or not spec.sender.isprintable():
            raise BadInput("`from` must be one address, such as `Shop <shop@example.com>`. Check it.")
        if not f"{spec.username}{spec.password}".isascii():
            raise BadInput("`username` and `password` may hold only ASCII. Check them.")
        self._domain, self._schema = self._sender[1].partition("@")[2], Schema(_SCHEMA)
        description = f"Send one mail from {spec.sender}, through {spec.host}."
        self.definition: dict[str, Any] = {"name": "send_mail", "description": description}
        self.definition["inputSchema"] = _SCHEMA

    async def reachable(self) -> bool:
        return True

    async def call(self, args: dict[str, Any], relay: Any = None) -> Reply:
        mail = {name: value for name, value in args.items() if name != KEY_ARG}
        if problem := self._schema.problem(mail):  # an undo's arguments may not have been checked
            return Reply("unsent", error=problem)
        if not re.fullmatch(r"[\w-]+", key := str(args.get(KEY_ARG, "")), re.ASCII):
            return Reply("unsent", error=f"This tool needs `key_arg: {KEY_ARG}`. Remove any other `key_arg`.")
        return await asyncio.to_thread(self._send, mail, f"<{key}@{self._domain}>")

    def _send(self, mail: dict[str, Any], message_id: str) -> Reply:
        message = self._message(mail, message_id)
        recipients = dict.fromkeys([*mail["to"], *mail.get("cc", ()), *mail.get("bcc", ())])
        handing_over = False
        try:
            with closing(self._connect()) as server:
                self._introduce(server)
                answers = {address: server.rcpt(address) for address in recipients}
                refused = {each: _words(*said) for each, said in answers.items() if said[0] not in (250, 251)}
                if len(refused) == len(recipients):
                    told = "; ".join(f"{address}: {words}" for address, words in refused.items())
                    return Reply("error", error=f"The server refused every recipient. {told}", acted="no")
                if server.sock:
                    server.sock.settimeout(_ACCEPTANCE_S)
                handing_over = True
                code, said = server.data(message)
                _say_goodbye(server)
        except smtplib.SMTPDataError as error:  # to the command, before any of the message
            code, said = error.smtp_code, error.smtp_error  # type: ignore[assignment]
        except OSError as error:
            return _broken(error, handing_over)
        if 400 <= code < 600:
            return Reply("error", error=f"The server refused the mail: {_words(code, said)}", acted="no")
        if code != 250:
            return Reply("lost", error=f"The server's answer is no yes or no: {_words(code, said)}")
        accepted = [address for address in recipients if address not in refused]
        return Reply("ok", {"message_id": message_id, "accepted": accepted, "refused": refused})

    def _message(self, mail: dict[str, Any], message_id: str) -> bytes:
        message = MIMEText(re.sub(r"\r\n?|\n", "\r\n", mail["body"]), "plain", "utf-8")
        message["From"] = formataddr(self._sender)
        message["To"] = ", ".join(mail["to"])
        if mail.get("cc"):
            message["Cc"] = ", ".join(mail["cc"])
        # Encoded again if it looks encoded, or its readers would see other words than its reviewers did.
        is_plain = (subject := mail["subject"]).isascii() and "=?" not in subject
        message["Subject"] = subject if is_plain else Header(subject, "utf-8", header_name="Subject").encode()
        message["Date"], message["Message-ID"] = formatdate(localtime=True), message_id
        return message.as_bytes(policy=compat32.clone(linesep="\r\n"))

    def _connect(self) -> smtplib.SMTP:
        spec = self._spec
        if spec.encryption != "tls":
            return smtplib.SMTP(spec.host, spec.port, self._domain, _STEP_S)
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(spec.host, spec.port, self._domain, timeout=_STEP_S, context=context)

    def _introduce(self, server: smtplib.SMTP) -> None:
        if self._spec.encryption == "starttls":
            server.starttls(context=ssl.create_default_context())
        server.ehlo_or_helo_if_needed()
        if self._spec.username:
            server.login(str(self._spec.username), str(self._spec.password))
        code, said = server.mail(self._sender[1])
        if code != 250:
            raise smtplib.SMTPSenderRefused(code, said, self._sender[1])


def _say_goodbye(server: smtplib.SMTP) -> None:
    """The outcome is known, so nothing that happens now may change or delay it."""
    with suppress(OSError):
        server.putcmd("quit")


def _broken(error: OSError, handing_over: bool) -> Reply:
    if handing_over:
        return Reply("lost", error="The connection broke before the server said whether it took the mail.")
    if isinstance(error, smtplib.SMTPAuthenticationError):  # its words may quote what was sent
        cause = f"the server refused `username` and `password` ({error.smtp_code})"
    elif isinstance(error, smtplib.SMTPResponseException):
        cause = f"the server answered {_words(error.smtp_code, error.smtp_error)}"
    else:
        cause = shorten(str(error), 300).rstrip(".")
    return Reply("unsent", error=f"The mail could not be handed over: {cause}. Check the upstream's `smtp`.")


def _words(code: int, said: bytes | str) -> str:
    text = said if isinstance(said, str) else said.decode(errors="replace")
    return shorten(" ".join(f"{code} {text}".split()), 300)
