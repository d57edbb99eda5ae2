"""One line of `frouterd check`."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "FAILED"]
    subject: str
    message: str
    """For a warning or a failure: the cause, then the remedy."""
