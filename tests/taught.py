"""A few tools, and model-written examples for them from tests/data."""

import json
import re
from pathlib import Path

from frouter.language import Language


def _tool(name, *required, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": f"The {name} tool.", "parameters": parameters}


TOOLS = [
    _tool("reboot"),
    _tool(
        "light", "on", on={"type": "boolean"}, room={"enum": ["kitchen", "living_room", "hallway", "cellar"]}
    ),
    _tool("ping", "host", host={"type": "string"}),
    _tool(
        "door",
        "action",
        "which",
        action={"enum": ["lock", "unlock"]},
        which={"enum": ["front", "back", "garage"]},
    ),
    _tool("heating", "degrees", degrees={"type": "number", "minimum": 5, "maximum": 30}),
    _tool("note", "text", text={"type": "string"}),
    _tool("disk"),
]


def lines(name):
    """The lines of an examples.jsonl."""
    return list(parse((Path(__file__).parent / "data" / f"{name}.txt").read_text(encoding="utf-8")))


def parse(text):
    language = Language()
    for line in text.splitlines():
        if line.startswith("["):
            tool, *given = line[1:-1].split() or [None]
        elif line and not line.startswith(";"):
            for say in line.split(" | "):
                arguments = {}
                for key, _, value in (each.partition("=") for each in given):
                    if not value:
                        value = re.search("{(.*)}", say)[1]
                        value = language.read(value).words[0].number if key == "degrees" else value
                    arguments[key] = json.loads(value) if value in ("true", "false") else value
                calls = [{"name": tool, "arguments": arguments}] if tool else []
                yield {"say": re.sub("[{}]", "", say), "calls": calls, "taught": True}
