"""Renders a report as HTML.

Tasks, outputs and names come from users and from models. Three rules keep them inert:

- Templates escape every value, and only this package's own style and script are marked as safe.
- The content security policy names that style and that script by their hashes, and lets the page
  load and send nothing.
- The script holds no data. It only filters, sorts and reveals what the templates have written.

A browser takes seconds to build the elements of ten thousand tasks. So all but the first are inside
`<noscript>`, which it keeps as plain text until the script shows that task. With scripts off, it
builds them all, and the page reads the same.
"""

import base64
import hashlib
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from fairtrial.report import changes, differences, model, words
from fairtrial.report.html import charts, formats
from fairtrial.report.model import ReportData
from fairtrial.report.wording import bound, claims, overview, rollout, slices
from fairtrial.report.wording.facts import FactKind


def render_page(report: ReportData) -> str:
    """A whole HTML document."""
    policy = (
        f"default-src 'none'; style-src {_hash_of('page.css')}; script-src {_hash_of('page.js')}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return _render("page.html", report, policy=policy, script=Markup(_asset("page.js")))


def render_fragment(report: ReportData) -> str:
    """The page's body with its own style and no script, which fits in a notebook."""
    return _render("fragment.html", report, script=None)


def _render(template: str, report: ReportData, **context: object) -> str:
    return (
        _environment()
        .get_template(template)
        .render(report=report, subject=report.subject, style=Markup(_asset("page.css")), **context)
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    modules = (
        bound,
        changes,
        charts,
        claims,
        differences,
        formats,
        overview,
        rollout,
        slices,
        words,
    )
    environment.globals |= {module.__name__.rpartition(".")[2]: module for module in modules}
    environment.globals["FactKind"] = FactKind
    environment.tests["study"] = lambda subject: isinstance(subject, model.StudySubject)
    environment.tests["check"] = lambda subject: isinstance(subject, model.CheckSubject)
    environment.tests["comparison"] = lambda subject: isinstance(subject, model.ComparisonSubject)
    return environment


def _printable(value: object) -> object:
    """Spells out control characters, and those that would reverse the text around them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return words.printable(value, keep_newlines=True, keep_tabs=True)
    return value


@cache
def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("templates", name).read_text("utf-8")


def _hash_of(asset: str) -> str:
    digest = hashlib.sha256(_asset(asset).encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
