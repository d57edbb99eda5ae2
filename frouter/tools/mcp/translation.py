"""A server's names and results, as models and reply templates need them."""

import re
from collections.abc import Iterable
from typing import Any

from frouter.text import CUT_MARK, Json, clip, dig, digest, dump, utf8
from frouter.tools.tool import MAX_OUTPUT_BYTES, Result, reports_error

_LONGEST_NAME = 64
_LONGEST_PREFIX = 32
_TAG_LENGTH = 6
_LONGEST_ERROR = MAX_OUTPUT_BYTES // 8  # JSON's escapes can make it six times longer.


def prefixes(servers: Iterable[str]) -> dict[str, str]:
    """None holds `__` or ends in `_`, so the tools of two servers can never share a name."""
    wanted = {name: re.sub("[^A-Za-z0-9-]+", "_", name).strip("_") or "mcp" for name in servers}
    return _distinct(wanted, _LONGEST_PREFIX)


def exposed(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    wanted = {name: re.sub("[^A-Za-z0-9_-]", "_", name) for name in tools}
    room = _LONGEST_NAME - len(f"{prefix}__")
    return {name: f"{prefix}__{short}" for name, short in _distinct(wanted, room).items()}


def _distinct(wanted: dict[str, str], limit: int) -> dict[str, str]:
    """Names that needed no change choose first. One that is too long or taken gets a tag."""
    owners: dict[str, str] = {}
    for name in sorted(wanted, key=lambda name: (wanted[name] != name, name)):
        choice = wanted[name]
        stem = choice[: limit - _TAG_LENGTH - 1].rstrip("_")
        while len(choice) > limit or choice in owners:
            choice = f"{stem}_{digest(name, choice)[:_TAG_LENGTH]}"
        owners[choice] = name
    return {name: choice for choice, name in owners.items()}


def failure(message: str, *, in_doubt: bool = False) -> Result:
    return Result.failure(clip(message, _LONGEST_ERROR), in_doubt=in_doubt)


def read_result(result: Json) -> Result:
    content, structured = result.get("content"), result.get("structuredContent")
    text = "\n".join(map(_text, content)) if isinstance(content, list) else ""
    only_wraps_text = structured in (None, text, {"result": text})
    output = text if only_wraps_text else dump(structured)
    if result.get("isError"):
        return failure(text or output or "the tool failed without saying why")
    is_ok = not (reports_error(output) or reports_error(text))
    if len(data := utf8(output)) > MAX_OUTPUT_BYTES:
        output = data[:MAX_OUTPUT_BYTES].decode(errors="ignore") + CUT_MARK
    return Result(output, is_ok)


def _text(part: Any) -> str:
    for text in (dig(part, "text"), dig(part, "resource", "text")):
        if isinstance(text, str):
            return text
    about = dig(part, "uri") or dig(part, "resource", "uri") or dig(part, "mimeType") or "not shown"
    return f"[{clip(str(dig(part, 'type')), 20)}: {clip(str(about), 200)}]"
