"""The component's entry point. It implements wit/exports.wit with the functions of `app.py`."""

import json
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from componentize_py_types import Err, Ok, Result
from wit_world.imports import mongodb, runtime, types

from . import Problem, Settings, host, job, lines, preload

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

SUPPORT = Path(__file__).parent

# The most characters of an exception's text, so that its line fits into the host's problem too.
MAX_TEXT = 400

preload.modules()
preload.time_zones()
app = import_module("app")
MANIFEST = {"checkpoint_formats": [1] if hasattr(app, "collect") else [], **app.MANIFEST}


def reported(export: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Turns whatever an export raises into the error of its result."""

    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Value:
        try:
            return export(*arguments, **keywords)
        except (Problem, Err) as raised:
            problem = lowered(raised)
        except BaseException as error:  # noqa: BLE001, since none may reach the runtime
            problem = types.Problem("plugin_trapped", crash(error), None, None, "")
        raise Err(problem)

    return call


def lowered(problem: Problem | Err[types.Problem]) -> types.Problem:
    """An `Err` is what an import of the host raises."""
    if isinstance(problem, Err):
        return problem.value
    hint, field = (text and str(text) for text in (problem.hint, problem.field))
    details = json.dumps(problem.details, default=str)
    return types.Problem(str(problem.code), str(problem.message), hint, field, details)


def crash(error: BaseException) -> str:
    """The exception's type, the start of its text, and the last line of the author's own code."""
    text = str(error).encode(errors="replace").decode()
    report = f"{type(error).__name__}: {text[:MAX_TEXT]}{'…' * (len(text) > MAX_TEXT)}"
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(SUPPORT.parent) and not file.is_relative_to(SUPPORT):
            return f"{report} at {file.relative_to(SUPPORT.parent)}:{number}"
    return report


def begin(description: str, messages: str = "") -> tuple[Settings, list[Any]]:
    """Returns the settings and the payloads of a call, and shows them to any `prepare`."""
    job.update(json.loads(description))
    payloads = lines.parse(messages)
    if payloads and hasattr(app, "prepare"):
        app.prepare(payloads, job["settings"])
    return job["settings"], payloads


class Plugin:
    def describe(self) -> str:
        return json.dumps(MANIFEST)


class Role:
    function: str

    @reported
    def validate(self, description: str) -> types.Verdict:
        if not hasattr(app, self.function):
            raise Problem("plugin_incompatible", f"app.py has no function {self.function}")
        settings, _ = begin(description)
        verdict = hasattr(app, "validate") and app.validate(settings) or {}
        warnings = [lowered(warning) for warning in verdict.get("warnings", [])]
        traits = [str(trait) for trait in verdict.get("traits", [])]
        return types.Verdict(warnings, traits, json.dumps(verdict.get("needs", {})))


class Transformer(Role):
    function = "transform"

    @reported
    def transform(self, description: str, messages: str) -> list[Result[str, types.Problem]]:
        settings, payloads = begin(description, messages)
        return [outcome(payload, settings) for payload in payloads]


def outcome(payload: Any, settings: Settings) -> Result[str, types.Problem]:
    try:
        payloads = app.transform(payload, settings)
        if not isinstance(payloads, list | tuple | Iterator):
            found = type(payloads).__name__
            raise TypeError(f"transform must return a list of payloads, and returned {found}")
        return Ok("".join(map(lines.line, payloads)))
    except (Problem, Err) as raised:
        return Err(lowered(raised))


class Delivery(Role):
    function = "deliver"

    @reported
    def deliver(self, description: str, messages: str, now: int, raw: mongodb.Writer) -> None:
        settings, payloads = begin(description, messages)
        for message, payload in enumerate(payloads):
            writer = host.Writer(raw, message)
            try:
                app.deliver(payload, settings, writer)
            except (Problem, Err) as raised:
                raw.reject(writer.origin(), lowered(raised))


class Collector(Role):
    function = "collect"

    @reported
    def collect(self, description: str, reader: mongodb.Reader, raw: runtime.Run) -> None:
        settings, _ = begin(description)
        run = host.Run(raw, reader, max(MANIFEST["checkpoint_formats"], default=0))
        app.collect(settings, run)
        run.flush()
