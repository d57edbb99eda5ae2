"""The stateless revision repeats parts of each request in HTTP headers, for proxies to read."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from frouter.text import HTTP_TOKEN, Json, as_text, dig, utf8

Route = tuple[str, ...]
Marks = dict[str, Route]
"""For each header, the way to its value in a call's arguments."""

_MARK = "x-mcp-header"
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=$)([!-~]([ -~]*[!-~])?)?")
_NOT_SCHEMAS = ("const", "default", "enum", "examples")


def marks_in(schema: Json) -> Marks:
    """ValueError for a mark that the protocol forbids."""
    marks: Marks = {}
    for node, route in _subschemas(schema, ()):
        if _MARK not in node:
            continue
        name = node[_MARK]
        if not (isinstance(name, str) and re.fullmatch(HTTP_TOKEN, name)) or name.lower() in marks:
            raise ValueError(f"an {_MARK} is repeated or is no header name")
        if not route or node.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"an {_MARK} is not on a plain string, integer or boolean property")
        marks[name.lower()] = route
    return marks


def call_headers(params: Json, marks: Marks) -> dict[str, str]:
    values = {f"Mcp-Param-{name}": dig(params["arguments"], *route) for name, route in marks.items()}
    values["Mcp-Name"] = params["name"]
    return {header: _spell(value) for header, value in values.items() if value is not None}


def _subschemas(node: Any, route: Route | None) -> Iterator[tuple[Json, Route | None]]:
    """The route is None once a step is anything but `properties`."""
    if isinstance(node, list):
        for item in node:
            yield from _subschemas(item, None)
    elif isinstance(node, dict):
        yield node, route
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, dict):
                for name, child in value.items():
                    yield from _subschemas(child, None if route is None else (*route, name))
            elif keyword not in _NOT_SCHEMAS:
                yield from _subschemas(value, None)


def _spell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = as_text(value)
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(utf8(text)).decode()}?="
