"""Loads, during the build, what the standard library would load on first use.

A plugin has no files when it runs, so it has only the modules and the time zones that were in
memory when its build ended.
"""

import io
import zoneinfo
from importlib import import_module, resources

MODULES = """
    _pylong _strptime ast base64 binascii calendar copy copyreg csv decimal fractions hashlib heapq
    hmac ipaddress locale numbers string stringprep struct textwrap traceback unicodedata
    urllib.parse uuid warnings xml.etree.ElementPath xml.parsers.expat
"""

ENCODINGS = """
    ascii base64_codec cp037 cp437 cp500 cp850 cp852 cp860 cp1250 cp1251 cp1252 hex_codec idna
    iso8859_2 iso8859_15 latin_1 mac_roman punycode raw_unicode_escape unicode_escape utf_16
    utf_16_be utf_16_le utf_32 utf_32_be utf_32_le utf_8_sig
"""


def modules() -> None:
    for name in MODULES.split() + [f"encodings.{name}" for name in ENCODINGS.split()]:
        import_module(name)


def time_zones() -> None:
    """Has `zoneinfo` take the zones of the package `tzdata` from memory."""
    folder = resources.files("tzdata")
    names = (folder / "zones").read_text().split()
    zones = {name: (folder / "zoneinfo" / name).read_bytes() for name in names}

    def load(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    vars(import_module("zoneinfo._common"))["load_tzdata"] = load
    vars(zoneinfo)["available_timezones"] = lambda: set(zones)
