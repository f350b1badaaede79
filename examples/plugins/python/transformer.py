"""A transformer that splits a scan into one reading for each tag, in one unit of temperature."""

from typing import Any

from eclusa import Problem, Settings

# Kelvin is (value + offset) * scale.
SCALES = {"C": (273.15, 1.0), "F": (459.67, 5 / 9), "K": (0.0, 1.0)}

SCHEMA = {
    "properties": {"unit": {"enum": list(SCALES), "default": "C"}},
    "additionalProperties": False,
}
MANIFEST = {"name": "example", "version": "1.0.0", "schemas": {"transformer": SCHEMA}}


def validate(settings: Settings) -> None:
    if settings.get("unit", "C") not in list(SCALES):
        raise Problem("config_invalid", "Unknown unit", hint="Use C, F or K.", field="unit")


def transform(payload: Any, settings: Settings) -> list[Any]:
    unit = settings.get("unit", "C")
    try:
        return [
            {"tag": tag, "value": convert(value, payload["unit"], unit), "at": payload["at"]}
            for tag, value in payload["values"].items()
        ]
    except (AttributeError, KeyError, OverflowError, TypeError) as error:
        hint = 'Send {"at": ..., "unit": "F", "values": {"TT101": 212}}.'
        raise Problem("scan_invalid", "The message is not a scan", hint) from error


def convert(value: float, source: str, target: str) -> float:
    kelvin = (value + SCALES[source][0]) * SCALES[source][1]
    return round(kelvin / SCALES[target][1] - SCALES[target][0], 6)
