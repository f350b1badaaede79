"""The template's transformer, moved to `units.py`, and what authors add to it or get wrong."""

import uuid
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

import units
from dateutil.parser import isoparse
from eclusa import Settings, host

MANIFEST = {**units.MANIFEST, "version": "1.0.1"}
validate = units.validate


def local(payload: Any) -> Any:
    zone = ZoneInfo(payload["zone"])
    return [{"text": isoparse(payload["at"]).astimezone(zone).isoformat(timespec="milliseconds")}]


def library(_: Any) -> Any:
    at = datetime.strptime("01/03/2026 05:00", "%d/%m/%Y %H:%M")
    found = {
        "at": at.replace(tzinfo=ZoneInfo("America/Sao_Paulo")),
        "text": b"a\xe7\xe3o".decode("cp1252"),
        "common": Counter("abb").most_common(1)[0][0],
        "id": str(uuid.uuid5(uuid.NAMESPACE_DNS, "python.org")),
        "price": Decimal("7.10"),
    }
    return [found]


def raises(payload: Any) -> Any:
    print(payload, flush=True)
    raise ValueError(f"no tag in {list(range(400))}")


ACTIONS: dict[str, Callable[[Any], Any]] = {
    "local": local,
    "library": library,
    "raise": raises,
    "import": lambda _: import_module("colorsys"),
    "text": lambda _: '{"a": 1}\n',
    "nan": lambda _: [{"values": [1, float("nan")]}],
    "look_up": lambda _: host.look_up("names", [{"_id": 1}])[0],
}


def transform(payload: Any, settings: Settings) -> Any:
    if isinstance(payload, dict) and "do" in payload:
        return ACTIONS[payload["do"]](payload)
    return [{**reading, "checked": True} for reading in units.transform(payload, settings)]
