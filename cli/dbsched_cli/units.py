"""Formats quantities for people, and reads the durations that they type. Unknown is a dash."""

import re
from datetime import UTC, datetime

import typer

from dbsched_api.scalars import Duration


def parse_duration_s(text: str, option: str) -> float:
    """As Kubernetes writes durations, with days too."""
    days = re.fullmatch(r"([0-9]{1,4})d(.*)", text)
    try:
        if days:
            return int(days[1]) * 86400 + Duration(days[2] or "0s").seconds
        return Duration(text).seconds
    except ValueError:
        message = f"{text!r} is not a duration with a unit, such as 30s, 1h30m or 7d"
        raise typer.BadParameter(message, param_hint=option) from None


def parse_moment_s(text: str, option: str, now_s: float) -> float:
    """A duration before now, or a date and time, which is in UTC unless it says otherwise."""
    if not re.match("[0-9]{4}-", text):
        return now_s - parse_duration_s(text, option)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        message = f"{text!r} is not a time, such as 2026-05-04T13:30 or 2026-05-04T15:30+02:00"
        raise typer.BadParameter(message, param_hint=option) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_span_s(since: str, until: str | None, now_s: float) -> tuple[float, float]:
    since_s = parse_moment_s(since, "--since", now_s)
    until_s = min(parse_moment_s(until, "--until", now_s), now_s) if until else now_s
    if since_s >= until_s:
        raise typer.BadParameter("must be in the past, and before --until", param_hint="--since")
    return since_s, until_s


def moment(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size, least in (
        ("d", 86400, 2),
        ("h", 3600, 2),
        ("m", 60, 2),
        ("s", 1, 1),
        ("ms", 1e-3, 1),
    ):
        if abs(seconds) >= least * size:
            return f"{_rounded(seconds / size)}{unit}"
    return f"{_rounded(seconds * 1e6)}us" if seconds else "0s"


def _rounded(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.2g}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{_rounded(round(share * 100, 3))}%"


def cores(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:.2f}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
