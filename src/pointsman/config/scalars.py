"""Values that would not reach a tool as they were typed. No message quotes one, since it may be a secret."""

import json
import re

from ruamel.yaml.nodes import ScalarNode

CUT_SHORT = (
    "` #` begins a comment, which cuts this value short. "
    "Put the whole value in quotes, or a space after the # of a comment."
)
_NUMBER_SIGN = re.compile(r"[ \t]+#\d|[ \t]# \d+[ \t]*\r?$", re.MULTILINE)
_TAG = re.compile(r"[ \t]#[^\s#]")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?")
# CEL reads 02134 as 2134, and works out 2031-03-01 as a sum.
_LOOKS_LIKE_DATA = re.compile(r"[-+]?(0x[\da-fA-F]+|[\d.]+([eE][-+]?\d+)?|\d+([-/]\d+)+)")


def _type(node: ScalarNode) -> str:
    return str(node.tag).rpartition(":")[2]


def _is_plain_number(text: str) -> bool:
    """Whether JSON would write it back the same."""
    return bool(_NUMBER.fullmatch(text)) and json.dumps(json.loads(text)) == text


def _after(node: ScalarNode) -> tuple[str, int]:
    """The file's text, and where in it this value ends."""
    return node.end_mark.buffer, node.end_mark.pointer


def cut_short(node: ScalarNode) -> str | None:
    """`order #1042` and `post to #general` are not taken for a value and a comment. `5 #cents` is."""
    text, end = _after(node)
    is_prose = _type(node) not in ("int", "float", "bool") and not node.value.endswith("}")
    if not node.style and (_NUMBER_SIGN.match(text, end) or (is_prose and _TAG.match(text, end))):
        return CUT_SHORT
    return None


def misread_value(node: ScalarNode) -> str | None:
    kind = _type(node)
    if not node.style and node.anchor and f"*{node.anchor}" not in node.end_mark.buffer:
        return "YAML drops a first word that begins with &. Put the whole value in quotes."
    if kind in ("int", "float") and not _is_plain_number(node.value):
        return (
            "YAML reads this as a number, and would not send it as it is typed. "
            "Put it in quotes if it is text, or write the number plainly: 7 for 007, 1.1 for 1.10."
        )
    if kind == "null" and not node.value:
        return "this has no value. Write null or '', and quote text that holds a comma or a #."
    if kind in ("null", "bool") and node.value not in ("null", "true", "false"):
        wanted = "null" if kind == "null" else "true or false"
        return f"YAML reads this as {wanted}. Put it in quotes if it is text, or write {wanted}."
    return cut_short(node)


def misread_expression(node: ScalarNode) -> str | None:
    text, is_number = node.value.strip(), _type(node) in ("int", "float")
    if (is_number or _LOOKS_LIKE_DATA.fullmatch(text)) and not _is_plain_number(text):
        return (
            "this is an expression, so it would be sent as a number, and not as it is typed. "
            """Give text two pairs of quotes, like '"007"', or write the number plainly: 1.1 for 1.10."""
        )
    return CUT_SHORT if not node.style and _NUMBER_SIGN.match(*_after(node)) else None
