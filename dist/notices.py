"""Prints the licences of the crates that are linked into the command and its built-in plugins."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WORKSPACE = Path(__file__).resolve().parent.parent
GUESTS = [
    "eclusa-mongodb",
    "eclusa-jq",
    "eclusa-json-schema",
    "eclusa-deadband",
    "eclusa-webhook-request",
]
NOTICE_NAMES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")
RULE = "=" * 80

Package = dict[str, Any]


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked", "--quiet"]
    return subprocess.run(
        command, cwd=WORKSPACE, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def linked(roots: list[str], target: str) -> Iterator[Package]:
    """The crates from a registry that these packages link when they are built for a target."""
    options = ["--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none"]
    tree = cargo("tree", *options, *(f"--package={root}" for root in roots))
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))
    for package in metadata["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in used:
            yield package


def notices(package: Package) -> list[str]:
    """The texts in a crate's folder, also of the code that it bundles. Else its stated licence."""
    files = sorted(Path(package["manifest_path"]).parent.rglob("*"))
    found = [file for file in files if file.name.upper().startswith(NOTICE_NAMES)]
    texts = [file.read_text(errors="replace") for file in found if is_text(file)]
    authors = ", ".join(package["authors"]) or "its authors"
    stated = f"Copyright {authors}. Licensed under {package['license']}."
    return [text.strip() for text in texts] or [stated]


def is_text(file: Path) -> bool:
    return file.is_file() and file.suffix != ".rs"


def main() -> None:
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    crates_by_text: defaultdict[str, set[str]] = defaultdict(set)
    for package in [*linked(["eclusa-cli"], host), *linked(GUESTS, "wasm32-wasip2")]:
        for text in notices(package):
            crates_by_text[text].add(f"{package['name']} {package['version']}")
    print("Eclusa contains the crates that are named below, each under the terms that follow it.")
    for crates, text in sorted((sorted(crates), text) for text, crates in crates_by_text.items()):
        print("", RULE, ", ".join(crates), RULE, "", text, sep="\n")


if __name__ == "__main__":
    main()
