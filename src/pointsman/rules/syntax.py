"""An expression's syntax tree, which the CEL library hands out only as a protocol buffer.

The field numbers are those of `cel.expr.Expr`, in the CEL specification's syntax.proto.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

Message = dict[int, list[Any]]  # each field's values: numbers, bytes, or further messages

_CONSTANT, _NAME, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)
# For each type of message, the fields that hold further messages.
_NESTED: dict[str, dict[int, str]] = {
    "expr": {
        _CONSTANT: "flat",
        _NAME: "flat",
        _SELECT: "select",
        _CALL: "call",
        _LIST: "list",
        _MAP: "map",
        _LOOP: "loop",
    },
    "flat": {},
    "select": {1: "expr"},
    "call": {1: "expr", 3: "expr"},
    "list": {1: "expr"},
    "map": {2: "entry"},
    "entry": {3: "expr", 4: "expr"},
    "loop": dict.fromkeys((2, 4, 5, 6, 7), "expr"),
}
_VARINT, _DOUBLE, _BYTES = 0, 1, 2


class Node(NamedTuple):
    """A `loop` is an expanded macro: its value is its variable, and its parts are its range, start,
    condition, step and result. An operator is a call, named like `_==_`, `!_` or `@in`."""

    kind: Literal["constant", "name", "select", "has", "call", "list", "map", "loop"]
    value: Any = None  # the constant, or the name of the variable, field or function
    parts: tuple["Node", ...] = ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def read_checked(serialized: bytes) -> Message:
    """The `Expr` in what a compiled expression's `serialize` gives."""
    checked = _decode(_decode(serialized, "flat")[2][0], "flat")
    return _decode(checked[4][0], "expr")


def write_parsed(expr: Message) -> bytes:
    """What an environment's `deserialize` takes."""
    return _encode({1: [b"type.googleapis.com/cel.expr.ParsedExpr"], 2: [{2: [expr]}]})


def rewritten(message: Message, change: Callable[[Message], Message], shape: str = "expr") -> Message:
    """With `change` applied to every `Expr`, innermost first."""
    nested = _NESTED[shape]
    copy = {
        number: [rewritten(each, change, nested[number]) for each in values] if number in nested else values
        for number, values in message.items()
    }
    return change(copy) if shape == "expr" else copy


def call_of(expr: Message) -> tuple[str, list[Message]]:
    """The function and its operands; no name if this is no call."""
    call = expr.get(_CALL, [{}])[0]
    return _text(call, 2), [*call.get(1, ()), *call.get(3, ())]


def name_of(expr: Message) -> str:
    return _text(expr.get(_NAME, [{}])[0], 1)


def tree(expr: Message) -> Node:
    kind = max(expr)
    body = expr[kind][0]
    if kind == _CONSTANT:
        return Node("constant", _constant(body))
    if kind == _NAME:
        return Node("name", name_of(expr))
    if kind == _SELECT:
        return Node("has" if 3 in body else "select", _text(body, 2), (tree(body[1][0]),))
    if kind == _CALL:
        function, operands = call_of(expr)
        return Node("call", function, tuple(map(tree, operands)))
    if kind == _LIST:
        return Node("list", None, tuple(map(tree, body.get(1, ()))))
    if kind == _MAP:
        pairs = (part for entry in body.get(2, ()) for number in (3, 4) for part in entry.get(number, ()))
        return Node("map", None, tuple(map(tree, pairs)))
    return Node("loop", _text(body, 1), tuple(tree(body[number][0]) for number in _NESTED["loop"]))


def _constant(constant: Message) -> Any:
    ((number, (value,)),) = constant.items()
    match number:
        case 1:
            return None
        case 2:
            return bool(value)
        case 3:
            return value - (1 << 64) if value >> 63 else value
        case 6:
            return value.decode()
    return value


def _text(message: Message, number: int) -> str:
    return str(message.get(number, [b""])[0].decode())


def _decode(data: bytes, shape: str) -> Message:
    message: Message = {}
    at = 0
    value: Any
    while at < len(data):
        tag, at = _read_varint(data, at)
        number = tag >> 3
        if tag & 7 == _DOUBLE:
            value, at = struct.unpack_from("<d", data, at)[0], at + 8
        else:
            size, at = _read_varint(data, at)
            value, at = (size, at) if tag & 7 == _VARINT else (data[at : at + size], at + size)
        inner = _NESTED[shape].get(number)
        message.setdefault(number, []).append(_decode(value, inner) if inner else value)
    return message


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _encode(message: Message) -> bytes:
    return b"".join(_field(number, value) for number, values in message.items() for value in values)


def _field(number: int, value: Any) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | _DOUBLE) + struct.pack("<d", value)
    data = _encode(value) if isinstance(value, dict) else value
    return _varint(number << 3 | _BYTES) + _varint(len(data)) + bytes(data)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
