"""The examples that second opinions have given, kept in state/."""

from collections.abc import Callable, Mapping
from pathlib import Path

from frouter.proposers.learned import parameters
from frouter.proposers.learned.examples import Call, Example, key_of
from frouter.proposers.learned.sentence import LONGEST_COMMAND
from frouter.proposers.task import Task
from frouter.state.store import Store
from frouter.text import digest, dump
from frouter.tools.tool import Tool

MAX_LESSONS = 500
_LONGEST_CHARS = 300


class Lessons:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.store = Store(folder, MAX_LESSONS, warn)

    def add(self, say: str, calls: tuple[Call, ...], tools: Mapping[str, Tool]) -> Example:
        self.store.put(digest(key_of(say)), {"say": say, "calls": calls, "tools": digest(sorted(tools))})
        return Example(say, calls, is_owners=False)

    def all(self, tools: Mapping[str, Tool]) -> list[Example]:
        """A decline holds only for the tools that were on offer then."""
        offered, lessons = digest(sorted(tools)), []
        for name in self.store.names():
            if (saved := self.store.peek(name)) and (saved["calls"] or saved["tools"] == offered):
                calls = tuple(Call(*call) for call in saved["calls"])
                lessons.append(Example(saved["say"], calls, is_owners=False))
                if calls:
                    self.store.get(name)  # So that the many declines make room first.
        return sorted(lessons, key=lambda lesson: lesson.say)


def lesson_of(task: Task) -> tuple[Call, ...] | None:
    """The calls that the message means wherever it is said, if a second opinion has shown that."""
    if task.route != "second-opinion" or len(task.text) > _LONGEST_CHARS or not task.ending:
        return None
    speech, tools, outcomes, why = task.speech, task.all_tools, task.transcript.outcomes, task.ending.why
    if task.may_follow_up or task.is_private:
        return None
    if why == "declined" and not outcomes and task.tools.keys() == tools.keys():
        return ()
    if why not in ("complete", "no-reply") or len(outcomes) != 1 or len(speech.words) > LONGEST_COMMAND:
        return None
    name, arguments = outcomes[0].call.name, outcomes[0].call.arguments or {}
    if not outcomes[0].result.ok or name not in tools or speech.has("condition", "command"):
        return None
    schemas = parameters.declared(tools[name], arguments)
    earlier = [
        call["function"] for turn in task.context for said in turn for call in said.get("tool_calls", ())
    ]
    for key, value in arguments.items():
        if not any(parameters.places(speech, value)):
            is_listed = isinstance(value, bool) or parameters.has_enum(schemas[key])
            # Anything else was worked out, perhaps from today's date. A listed value may be the context's.
            if not is_listed or any(dump(value) in call["arguments"] for call in earlier):
                return None
    is_recognised = task.view is not None and task.view.leaning == name
    return (Call(name, arguments),) if is_recognised or not task.context else None
