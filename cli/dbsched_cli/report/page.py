"""Fills in the one HTML page. It has no script, and loads nothing."""

import re
from functools import cache

import jinja2

from dbsched_cli import units
from dbsched_cli.report import drawings
from dbsched_cli.report.causes import by_cause
from dbsched_cli.report.effects import telling
from dbsched_cli.report.evidence import Evidence
from dbsched_cli.report.sections import Section
from dbsched_cli.views.incidents import headline


def render(evidence: Evidence, sections: list[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dbsched_cli"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": units.duration,
        "percent": units.percent,
        "cores": units.cores,
        "moment": units.moment,
        "headline": headline,
        "telling": telling,
        "count": units.count,
        "css": cache(lambda kind: re.sub("[^a-z]+", "-", kind.lower())),
    }
    return environment.get_template("report.html.j2").render(
        evidence=evidence,
        sections=sections,
        timelines=lambda each: drawings.timelines(evidence.history, each.database, each.classes),
        causes=by_cause(evidence.incidents),
    )
