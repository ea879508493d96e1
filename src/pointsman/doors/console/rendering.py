"""Templates, in each language. Whatever is not marked as markup is escaped, and made visible too."""

import json
import re
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup, escape

from pointsman.core.canonical import sha256
from pointsman.core.text import timestamp, visible
from pointsman.doors.console import drawing, values, words

FOLDER = Path(__file__).parent


def language_for(accepted: str) -> str:
    """Browsers list their languages with the favourite first."""
    listed = (each.strip()[:2].lower() for each in accepted.split(","))
    return next((each for each in listed if each in ("en", "zh")), "en")


@cache
def _catalogue(language: str) -> dict[str, str]:
    return {} if language == "en" else json.loads((FOLDER / f"{language}.json").read_text("utf-8"))


def translate(language: str, english: str) -> str:
    return _catalogue(language).get(english, english)


def _shown(value: Any) -> Any:
    if value is None:
        return ""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _sentence(language: str, english: str, /, **parts: Any) -> Markup:
    return escape(translate(language, english)).format(**{name: _shown(each) for name, each in parts.items()})


def _recorded(language: str, reason: str) -> Markup:
    """The engine's own sentences are translated one by one, and names in backticks are set as code."""
    text = " ".join(translate(language, each) for each in re.split(r"(?<=\.) ", reason))
    parts = re.split(r"`([^`]+)`", visible(text))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(parts))


def _word(language: str, value: str, kind: str) -> str:
    """A name that a user made up, such as a role's, stays as it is."""
    return translate(language, english) if (english := words.WORDS[kind].get(value)) else value


def _named(name: str) -> Markup:
    return Markup('<bdi class="name">{}</bdi>').format(visible(name))


def _moment(moment: int | str, style: str = "ago") -> Markup:
    """The page's script words it, in the reader's language and time zone."""
    stamp = moment if isinstance(moment, str) else timestamp(moment)
    plain = datetime.fromisoformat(stamp).astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(stamp, style, plain)


@cache
def _asset(name: str) -> str:
    return f"/console/static/{name}?v={sha256((FOLDER / 'static' / name).read_bytes())[:8]}"


@cache
def _environment(language: str) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(FOLDER / "templates"),
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "_": partial(_sentence, language),
        "language": language,
        "asset": _asset,
        "differences": values.differences,
        "fields_of": values.fields,
        "route": drawing.route,
        "lanes": drawing.LANES,
    }
    environment.filters |= {
        "word": partial(_word, language),
        "recorded": partial(_recorded, language),
        "tone": words.tone,
        "named": _named,
        "moment": _moment,
        "laid_out": values.laid_out,
        "excerpt": values.excerpt,
        "revision": lambda view: {name: view[name] for name in ("args", "context", "watch") if name in view},
        "without": lambda told, *names: {name: each for name, each in told.items() if name not in names},
        "assignments": values.assignments,
        "event_tone": drawing.tone,
        "json_block": values.block,
        "figure": "{:,}".format,
    }
    return environment


def render(language: str, template: str, given: dict[str, Any]) -> str:
    return _environment(language).get_template(template).render(given)
