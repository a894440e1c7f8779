"""A document as HTML or Markdown, and rows as CSV. Users' text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

from fairtrial.report import charts, words
from fairtrial.report.charts import text
from fairtrial.report.document import Document, Grid, Plot

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MARKUP = re.compile(r"[\\`*_\[\]<|#&~@$]|:(?=//)|(?<=www)\.")
_FIRST = ("system", "task", "repetition", "quality", "split", "status")


def page(document: Document) -> str:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{text(document.title)}</title>"
        f'<body style="margin: 0">{html(document)}</body></html>\n'
    )


def html(document: Document) -> str:
    """With its own style and no script, so that it also fits in a notebook."""
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    change = [
        row for row in document.facts if row[0] in ("Stale", "Change", "Baseline", "Candidate")
    ]
    claims = (
        f'<div><h3 class="{each.status.split()[0]}">{text(each.name)}'
        f"<span>{each.status}</span></h3>"
        f"<p>{_prose(each.words)}</p>{charts.interval(each)}</div>"
        for each in document.claims
    )
    parts = [
        f'<style>{style}</style><main class="fairtrial"><p>fairtrial: {text(document.title)}</p>',
        f'<h1 class="{document.verdict or ""}">{text(document.headline)}</h1>{_facts(change)}',
        f'<div class="claims">{"".join(claims)}</div>',
        _facts(row for row in document.facts if row not in change),
    ]
    for title, contents in document.sections:
        parts.append(f"<h2>{text(title)}</h2>")
        for each in contents:
            if isinstance(each, str):
                parts.append(f"<p>{_prose(each)}</p>")
            else:
                parts.append(charts.plot(each) if isinstance(each, Plot) else _grid(each))
    return "\n".join(parts) + "</main>"


def markdown(document: Document) -> str:
    lines = [f"### {_plain(document.headline)}", ""]
    if document.claims:
        lines += ["| claim | effect | |", "|---|---|---|"]
        lines += [
            *(f"| {_plain(c.name)} | {_plain(c.words)} | {c.status} |" for c in document.claims),
            "",
        ]
    lines += (f"- **{label}:** {_plain(said)}" for label, said in document.facts)
    return "\n".join(lines) + "\n"


def table(rows: Iterable[Mapping[str, Any]]) -> str:
    rows, out = list(rows), io.StringIO()
    names = columns(rows)
    csv.writer(out).writerows(
        [map(_cell, names), *(map(_cell, map(row.get, names)) for row in rows)]
    )
    return "\ufeff" + out.getvalue()  # or Excel would misread it


def columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return [*dict.fromkeys((*_FIRST, *(name for row in rows for name in row)))]


def _facts(rows: Iterable[tuple[str, str]]) -> str:
    def items() -> Iterator[str]:
        last = None
        for label, said in rows:
            yield f"<dt>{label * (label != last)}</dt><dd>{_prose(said)}</dd>"
            last = label

    return f"<dl>{''.join(items())}</dl>"


def _prose(said: str) -> str:
    return re.sub(
        "`(fairtrial [^`]+|--[^`]+)`", r"<code>\1</code>", text(said).replace(" -&gt; ", " → ")
    )


def _grid(grid: Grid) -> str:
    def cell(place: int, value: str) -> str:
        if place in grid.long:
            return f'<td data-name="{text(grid.header[place])}"><pre>{text(value)}</pre></td>'
        kind = "no" if value in ("NO", "fail") else "short" * (len(value) < 16)
        return f'<td class="{kind}">{_prose(value)}</td>'

    head = "".join(f"<th>{text(name)}</th>" for name in grid.header) * any(grid.header)
    rows = ("".join(cell(*each) for each in enumerate(row)) for row in grid.rows)
    body = "".join(f"<tr>{row}</tr>" for row in (head, *rows) if row)
    return f'<div class="scroll{" texts" * bool(grid.long)}"><table>{body}</table></div>'


def _plain(said: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", words.printable(said))


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    value = words.printable(value, lines=True)
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value  # or it would be a formula
