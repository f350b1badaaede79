"""What a plugin in Python needs of Eclusa. `app.py` has the plugin itself.

This module also loads outside the sandbox, so that a transformer can have ordinary unit tests.
`eclusa.host` has what only the host can do.
"""

from typing import Any

Settings = dict[str, Any]

# The job of the present call, with its `collection`, its `variables` and more: see wit/types.wit.
job: dict[str, Any] = {}


class Problem(Exception):
    """Raise it to reject one message, to refuse the settings, or to fail a collector's run.

    `code` is a stable name in snake case, `hint` says what to do, and `field` is the setting at
    fault. Any other exception is reported as a crash.
    """

    def __init__(
        self,
        code: str,
        message: str,
        hint: str | None = None,
        field: str | None = None,
        details: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.field = field
        self.details = details or {}
