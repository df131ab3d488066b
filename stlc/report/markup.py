"""Building SVG and self-contained HTML pages. Any string that is not `Html` is text, and is escaped."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files
from typing import Any

BADGE_CLASSES = {
    "satisfied": "good",
    "met": "good",
    "below_margin": "doubtful",
    "inconclusive": "doubtful",
    "unreliable": "doubtful",
    "unbounded": "doubtful",
}


class Html(str):
    """Markup, which goes into a page as it is."""


def tag(name: str, /, *content: Any, **attributes: Any) -> Html:
    """An element. In an attribute's name `_` stands for `-`, and `class_` for `class`."""
    given = ((key.strip("_").replace("_", "-"), value) for key, value in attributes.items())
    spelled = "".join(f' {key}="{escape(str(value))}"' for key, value in given if value is not None)
    end = "" if name in ("img", "input", "meta") else f"</{name}>"
    return Html(f"<{name}{spelled}>{join(content)}{end}")


def join(parts: Iterable[Any]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(_spelled(part)) for part in parts))


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Html:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("div", tag("table", tag("tr", *(tag("th", cell) for cell in header)), *lines), class_="table")


def listed(remarks: Iterable[str]) -> Html:
    """What stands in backquotes is code."""
    items = [
        tag("li", *(tag("code", part) if i % 2 else part for i, part in enumerate(remark.split("`"))))
        for remark in remarks
    ]
    return tag("ul", *items) if items else Html()


def badge(status: str, text: str = "") -> Html:
    """In the status's colour."""
    return tag("span", text or status.replace("_", " "), class_=f"badge {BADGE_CLASSES.get(status, 'bad')}")


def image(svg: bytes, description: str) -> Html:
    return tag("img", src=f"data:image/svg+xml;base64,{_base64(svg)}", alt=description)


def document(title: str, sections: Mapping[str, str]) -> str:
    """A whole page from headings and their content. An empty heading or section is left out."""
    style, script = (
        Html(files(__package__).joinpath(name).read_text("utf-8")) for name in ("page.css", "page.js")
    )
    digest = _base64(hashlib.sha256(script.encode()).digest())
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", style),
    ]
    parts = [
        tag("section", heading and tag("h2", heading), part) for heading, part in sections.items() if part
    ]
    body = tag("body", tag("main", tag("h1", title), *parts), tag("script", script))
    return f"<!doctype html>\n{tag('html', tag('head', *head), body, lang='en')}\n"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _spelled(value: Any) -> str:
    if value is None:
        return "–"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
