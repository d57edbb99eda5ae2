"""What the teacher is asked, and what is kept of its answers."""

import json
import re
from collections.abc import Iterator, Mapping
from configparser import ConfigParser
from importlib.resources import files
from typing import Any

from frouter.cli.teach_file import Lesson
from frouter.text import Json, clip, dig, dump, parse
from frouter.tools.schema import conform
from frouter.tools.tool import Tool

SENTENCES = 20
_MAX_LINE_CHARS = 1000
_MAX_SUMMARY_CHARS = 300

_TEXTS = ConfigParser(interpolation=None)
_TEXTS.read_string((files("frouter.cli") / "teach_prompts.txt").read_text("utf-8"))
COMMANDS, NEAR_MISSES, TALK = _TEXTS["commands"], _TEXTS["near misses"], _TEXTS["talk"]


def prompt_for(lesson: Lesson, tools: Mapping[str, Tool]) -> str:
    tool = tools.get(lesson.tool)
    definition = dump(tool.spec["function"]) if tool else ""
    return (
        _TEXTS["prompts"]["commands" if lesson.angle in COMMANDS else "others"]
        .strip()
        .format(
            count=SENTENCES,
            language=lesson.language,
            angle={**COMMANDS, **NEAR_MISSES, **TALK}[lesson.angle],
            tool=definition,
            arguments="<parameter names and values>" if tool and _properties(tool) else "",
            tools="\n".join(map(_summary, tools.values())),
            focus=definition and f"\nThink of near misses for this one:\n{definition}\n",
        )
    )


def lines_in(answer: str, lesson: Lesson, tools: Mapping[str, Tool]) -> Iterator[Json]:
    """Each whole and valid object counts, whatever stands around it and wherever the answer was cut."""
    for start in re.finditer(r'\{\s*"(say|arguments)"', answer):
        text = answer[start.start() : start.start() + _MAX_LINE_CHARS]
        try:
            found = parse(text[: json.JSONDecoder().raw_decode(text)[1]])
            say, arguments = found.get("say"), found.get("arguments") or {}
            if not (isinstance(say, str) and re.search(r"\w", say)) or re.search("[<>{}]", say):
                continue  # Not a sentence, or the form itself.
            if lesson.angle in COMMANDS:
                yield lesson.line(say.strip(), [_call(say, arguments, tools[lesson.tool])])
            elif not (arguments or found.get("calls")):
                yield lesson.line(say.strip(), [])
        except (ValueError, RecursionError):
            continue


def _call(say: str, written: Any, tool: Tool) -> Json:
    """Raises ValueError for arguments that would teach the matcher to invent a value or to overlook one."""
    arguments, properties = conform(written, tool.parameters), _properties(tool)
    for name, value in arguments.items():
        is_free_text = isinstance(value, str) and not _choices(properties.get(name))
        if name not in properties or (is_free_text and not (value and value.casefold() in say.casefold())):
            raise ValueError(f"{name} is not in the sentence")
    said = set(re.findall(r"\w+", say.casefold())) - set(re.findall(r"\w+", dump(arguments).casefold()))
    for name in properties.keys() - arguments.keys():
        if any(set(str(value).casefold().split()) <= said for value in _choices(properties[name])):
            raise ValueError(f"{name} is left out")
    return {"name": tool.name, "arguments": arguments}


def _properties(tool: Tool) -> Json:
    return dict(tool.parameters.get("properties", {}))


def _choices(rules: Any) -> list[Any]:
    return list(dig(rules, "enum") or ())


def _summary(tool: Tool) -> str:
    values = {name: _choices(rules) or "..." for name, rules in _properties(tool).items()}
    return clip(f"- {tool.name}: {' '.join(tool.description.split())} {dump(values)}", _MAX_SUMMARY_CHARS)
