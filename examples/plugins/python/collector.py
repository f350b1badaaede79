"""A collector that gives an alarm when a tag's value rises above a threshold, and a clearance when
it falls back. The readings must be numbered in order, in `n`."""

from eclusa import Problem, Settings
from eclusa.host import Run

SCHEMA = {"properties": {"above": {"type": "number"}}, "additionalProperties": False}
MANIFEST = {"name": "example", "version": "1.0.0", "schemas": {"collector": SCHEMA}}

PAGE = 1000


def validate(settings: Settings) -> None:
    if not isinstance(settings.get("above"), int | float):
        raise Problem("config_invalid", "Expected a number", field="above")


def collect(settings: Settings, run: Run) -> None:
    state = run.checkpoint("n") or {"last": -1, "raised": []}
    raised = state["raised"]
    readings = list(run.find(filter={"n": {"$gt": state["last"]}}, sort={"n": 1}, limit=PAGE))
    for reading in readings:
        tag, value = reading.get("tag"), reading.get("value")
        alarm = isinstance(value, int | float) and value > settings["above"]
        if alarm != (tag in raised):
            (raised.append if alarm else raised.remove)(tag)
            run.emit({"tag": tag, "value": value, "alarm": alarm})
        state["last"] = reading.get("n", state["last"])
    run.commit(state)
    if len(readings) == PAGE:
        run.more()
