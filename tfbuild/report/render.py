"""Renders the report's templates. Text from a dataset is shortened, made printable and escaped on the way."""

import base64
import statistics

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tfbuild.report.colours import NO_CLASS, shade
from tfbuild.report.page_data import PageData
from tfbuild.report.size_chart import size_chart
from tfbuild.report.stored import as_text
from tfbuild.text import counted, human_size, printable
from tfbuild.version import VERSION

# Every report starts with this, in every release. A later run replaces only a file that does.
PREFIX = '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="generator" content="tfbuild report">'
_MAX_TEXT_LENGTH = 400


def render(page: PageData) -> bytes:
    environment = Environment(
        loader=PackageLoader("tfbuild.report"),
        autoescape=True,
        finalize=_readable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        as_text=as_text,
        base64=lambda data: Markup(base64.b64encode(data).decode()),
        counted=counted,
        median=statistics.median_low,
        number="{:,}".format,
        percent="{:.1%}".format,
        share=_share,
        short=_short,
        size=human_size,
        size_chart=size_chart,
    )
    environment.tests["binary"] = lambda value: isinstance(value, bytes) and (len(value) > 200 or b"\0" in value)
    environment.globals.update(page=page, index=page.index, counts=page.counts, sample=page.sample)
    environment.globals.update(measured=page.sample.measured, NO_CLASS=NO_CLASS, shade=shade, zip=zip)
    return environment.get_template("page.html").render(prefix=Markup(PREFIX), version=VERSION).encode()


def _share(share: float) -> str:
    """A rare class must not read as absent."""
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}" if share >= 0.00001 else "<0.001%"


def _short(number: float) -> str:
    return f"{number:,.7g}" if abs(number) >= 1000 else f"{number:.5g}"


def _readable(value: object) -> object:
    """Cuts the middle out of a long text, and spells out its control characters. Markup is left as it is."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    half = _MAX_TEXT_LENGTH // 2
    return printable(value if len(value) <= _MAX_TEXT_LENGTH else f"{value[:half]}…{value[-half:]}")
