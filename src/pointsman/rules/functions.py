"""The functions that expressions have beside CEL's own. Each loads its library when it is first called."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

from cel_expr_python import cel

from pointsman.rules.shell import shell_is_read, shell_paths
from pointsman.rules.sql import sql_is_read, sql_summary

_DIALECTS: dict[str, Literal["sqlite", "postgres"]] = {"sqlite": "sqlite", "postgres": "postgres"}


def _money(amount: int | float, currency: str) -> str:
    """`amount` is in the currency's smallest unit, such as cents."""
    from babel.numbers import format_currency, get_currency_precision

    whole = Decimal(str(amount)).scaleb(-get_currency_precision(currency := currency.upper()))
    return format_currency(whole, currency, locale="en", decimal_quantization=False)


def declarations() -> list[cel.FunctionDecl]:
    text, truth = cel.Type.STRING, cel.Type.BOOL
    overloads: dict[str, list[tuple[Any, list[Any], Callable[..., Any]]]] = {
        "money": [(text, [number, text], _money) for number in (cel.Type.INT, cel.Type.DOUBLE)],
        "sql_is_read": [(truth, [text, text], lambda sql, name: sql_is_read(sql, _DIALECTS[name]))],
        "sql_summary": [(text, [text, text], lambda sql, name: sql_summary(sql, _DIALECTS[name]))],
        "shell_is_read": [(truth, [text], shell_is_read)],
        "shell_paths": [(cel.Type.LIST, [text], shell_paths)],
    }
    return [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"{name}_{n}", gives, takes, impl=run)
                for n, (gives, takes, run) in enumerate(forms)
            ],
        )
        for name, forms in overloads.items()
    ]
