"""A delivery that gathers readings into one document for each tag and span of time."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from eclusa import Problem, Settings
from eclusa.host import Writer

MANIFEST = {"name": "example", "version": "1.0.0"}

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def validate(settings: Settings) -> None:
    wanted_span(settings)


def deliver(payload: Any, settings: Settings, writer: Writer) -> None:
    try:
        tag, value, text = payload["tag"], payload["value"], payload["at"]
        at = datetime.fromisoformat(text["$date"] if isinstance(text, dict) else text)
    except (KeyError, TypeError, ValueError) as error:
        raise Problem("reading_invalid", "A reading needs tag, value and the date at") from error
    at = at.replace(tzinfo=at.tzinfo or UTC)
    start = at - (at - EPOCH) % wanted_span(settings)
    # Each of these operators gives the same if a retry applies it twice.
    update = {
        "$addToSet": {"samples": {"at": at, "value": value}},
        "$min": {"low": value},
        "$max": {"high": value},
    }
    writer.update({"tag": tag, "start": start}, update, upsert=True)


def wanted_span(settings: Settings) -> timedelta:
    span = re.fullmatch(r"([1-9]\d{0,4})([smhd])", str(settings.get("span", "1h")))
    if span is None:
        raise Problem("config_invalid", 'Expected a span such as "15m"', field="span")
    return timedelta(seconds=int(span[1]) * SECONDS[span[2]])
