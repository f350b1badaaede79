"""Converts between Python's values and JSON Lines."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from . import Problem

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse(lines: str) -> list[Any]:
    # Only a line feed ends a message; splitlines() would also split within one.
    return [json.loads(line) for line in lines.split("\n")[:-1]]


def line(value: Any) -> str:
    """One line of JSON. A `datetime` and a `Decimal` are written in Extended JSON."""
    try:
        return ENCODER.encode(value) + "\n"
    except ValueError as error:
        # The other cause is a value that contains itself.
        if "Out of range" not in str(error):
            raise
    path, number = next(not_finite(value, "$"))
    text = json.dumps(number)
    hint = f'Give None, or {{"$numberDouble": "{text}"}} to store it.'
    raise Problem("value_invalid", f"The plugin gave {text} at {path}, which is not JSON", hint)


def not_finite(value: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, float) and not math.isfinite(value):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from not_finite(key, path)
            yield from not_finite(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from not_finite(item, f"{path}.{index}")


def extended(value: Any) -> dict[str, Any]:
    if isinstance(value, Decimal):
        return {"$numberDecimal": str(value)}
    if isinstance(value, datetime):
        instant = value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)
        if instant < EPOCH:
            return {"$date": {"$numberLong": str((instant - EPOCH) // timedelta(milliseconds=1))}}
        return {"$date": instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")}
    raise TypeError(f"JSON has no form for a value of the type {type(value).__name__}")


ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=extended)
