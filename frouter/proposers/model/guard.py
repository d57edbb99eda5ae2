"""The guard: a small model's calls run only when the words of the message bear them out."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from frouter.language import Cue, split
from frouter.models.answers import Call, Token
from frouter.proposers.model.confidence import Writing, discounted
from frouter.proposers.model.repeats import each_once
from frouter.proposers.task import Task
from frouter.text import Json, as_text, dig

LIKELY = 0.4
"""For the unsaid parts of a call together. Right calls often waver between two spellings."""
SURE_OF_A_VALUE = 0.9
MISNAMED_WORDS = 20
"""How many more words count as left over when the message names another tool, and not this one."""
_HEARD_CHARS = 8000
_OBJECTIONS = ("negation", "later", "condition", "exception", "talk")
_OF_TIME = re.compile(
    r"(?<![a-z])(time|delay|second|minute|hour|day|date|datetime|duration|when|due)s?(?![a-z])"
)
_A_MOMENT = re.compile(r"\d\d?:\d\d|\d{4}-\d\d-\d\d")
_OF_READING = re.compile(r"(\w+__)?((get|read|show|query)_\w+|list_\w+s)")
_OF_REPORTING = re.compile(r"(?!(.*_)?((re)?set|clear|toggle|update)_).*status")


class Judgement(NamedTuple):
    calls: tuple[Call, ...]
    """Without the optional values that the model made up."""
    objection: str | None
    confidence: float | None


class Guard:
    def __init__(self, task: Task) -> None:
        self._task, language = task, task.language
        self._speech = speech = task.speech
        self._words = [
            "" if language.is_common(w, speech) or language.is_idle(w, speech) else _stem(w.folded)
            for w in speech.words
        ]
        heard = "\n".join(m["content"] for m in task.transcript.messages if m["role"] in ("user", "tool"))
        self._heard = _stems(heard[-_HEARD_CHARS:], [word.number for word in speech.words if word.number])

    def judge(self, proposed: Sequence[Call], tokens: Sequence[Token]) -> Judgement:
        """Without tokens, the calls are taken as they are unless words object."""
        writing, tools = Writing(tokens), self._task.tools
        sure = writing.opening()
        weighed = [self._weigh(c, writing) if tokens and c.name in tools else (c, 1.0) for c in proposed]
        kept = tuple(call for call, _ in weighed)
        has_dropped = kept != tuple(proposed)
        kept = each_once(kept, self._task.text)
        calls = [call for call in kept if call.name in tools]  # The loop refuses the others.
        made = [*(done.call for done in self._task.ran if done.call.name in tools), *calls]
        said = set(self._words) - {""}
        unclaimed = said.difference(*map(self._meaning_of, made))
        agrees, leftover = self._view_of(calls, unclaimed) if calls else (True, [])
        objection = None
        if leftover or agrees is False:
            objection = f"the examples do not bear it out: {' '.join(leftover) or 'they point elsewhere'}"
        elif agrees and all(likelihood for _, likelihood in weighed):
            return Judgement(kept, None, sure)
        elif stray := next((name for call in calls for name in self._strays(call)), None):
            objection = f'the tool would ignore "{stray}"'
        elif cue := next((cue for cue in self._speech.cues if self._objects(cue, calls, made)), None):
            objection = f'"{self._speech.said(cue.words)}" is not accounted for'
        elif any(likelihood < LIKELY for _, likelihood in weighed):
            objection = "the model was unsure of the tool or of a value"
        elif has_dropped and unclaimed:
            objection = "leaving out an unsure value could widen the action"
        weight = sum(len(stem) > 1 for stem in unclaimed)
        if unclaimed == said and said & _stems(*((tool.name, tool.description) for tool in tools.values())):
            weight += MISNAMED_WORDS
        return Judgement(kept, objection, sure and discounted(sure, max(1, weight)))

    def _weigh(self, call: Call, writing: Writing) -> tuple[Call, float]:
        """The call without its made-up values, and how likely the rest of it was."""
        required = self._task.tools[call.name].parameters.get("required", ())
        likelihood, kept = writing.name(call.name) or 1.0, dict(call.arguments or {})
        if self._meaning_of(call).intersection(self._words):  # What was said need not be likely.
            likelihood = 1.0
        for name, value in list(kept.items()):
            sure = writing.argument(name, value)
            is_words = type(value) in (str, int, float)
            if (is_words and _stems(value) <= self._heard) or (sure or 0) >= SURE_OF_A_VALUE:
                continue
            if name in required:  # A number that was worked out has to be sure.
                likelihood *= 0 if sure and type(value) in (int, float) else sure or 1.0
            elif is_words:
                del kept[name]
            else:  # Words cannot tell about a flag or a list, so keeping and dropping could both be wrong.
                likelihood = 0
        return call.with_arguments(call.arguments and kept), likelihood

    def _view_of(self, calls: Sequence[Call], unclaimed: set[str]) -> tuple[bool | None, list[str]]:
        """The matcher knows single commands. Of anything else it can only say which words nobody knows."""
        task, speech = self._task, self._speech
        if task.matcher is None:
            return None, []
        views = [task.matcher.judge(speech, call.name, call.arguments or {}) for call in calls]
        leftover = [word for view in views if view.agrees is not None for word in view.leftover]
        is_more = task.ran or task.may_follow_up or speech.has("command", "condition")
        if len(calls) > 1 or (is_more and (leftover or not views[0].agrees)):
            unknown = unclaimed - _stems(*(tool.spec for tool in task.tools.values()))
            return None, [word for word in leftover if _stems(word) & unknown]
        # A bare verb, or a word of the tool's own description, is for the tables to judge.
        choices = _stems([dig(each, "enum") for each in self._properties_of(calls[0]).values()])
        cued = _stems(*(speech.said(cue.words) for cue in speech.cues if cue.kind in _OBJECTIONS))
        telling = [word for word in leftover if _stems(word) & (unclaimed | choices | cued)]
        return views[0].agrees and (None if leftover else True), telling

    def _objects(self, cue: Cue, calls: Sequence[Call], made: Sequence[Call]) -> bool:
        values = [value for call in made for value in (call.arguments or {}).values()]
        words = _stems(self._speech.said(cue.words))
        if cue.kind not in _OBJECTIONS or words <= _stems(*values):
            return False
        is_talk = cue.kind == "talk"
        calls = [call for call in calls if not self._only_reads(call) or (is_talk and len(made) == 1)]
        parting = "joiner" if is_talk else "command"
        if all(self._end_of_clause(call, parting) <= cue.words[0] for call in calls):
            return False
        if any(c.kind == "condition" and 0 <= cue.words[0] - c.words.stop < 4 for c in self._speech.cues):
            return False  # As in "if it is not on". The condition is judged by itself.
        if cue.kind == "later":
            return not any(self._takes_a_time(call, words) for call in made)
        if cue.kind == "condition":
            return not (self._task.ran or all(self._looks_into(cue, call) for call in calls))
        return True

    def _strays(self, call: Call) -> list[str]:
        """Arguments that the tool does not have, and that could be the model's answer to some words."""
        tool = self._task.tools[call.name]
        if tool.parameters.keys() & {"additionalProperties", "anyOf", "oneOf", "allOf", "$ref"}:
            return []
        has_cues, unexplained = self._speech.has(*_OBJECTIONS), self._heard - _stems(tool.spec)
        return [
            name
            for name, value in (call.arguments or {}).items()
            if name not in self._properties_of(call) and (has_cues or _stems(value) & unexplained)
        ]

    def _only_reads(self, call: Call) -> bool:
        chosen = self._values_of(call, chosen=True)
        is_a_query = chosen.get("action", chosen.get("category")) in ("status", "list", "scan")
        is_a_report = _OF_REPORTING.fullmatch(call.name) and not call.arguments
        return bool(is_a_query or is_a_report or _OF_READING.fullmatch(call.name))

    def _properties_of(self, call: Call) -> Json:
        return dict(self._task.tools[call.name].parameters.get("properties", {}))

    def _values_of(self, call: Call, chosen: bool) -> Json:
        """Those from a list of choices, or the others."""
        properties, given = self._properties_of(call), call.arguments or {}
        return {name: value for name, value in given.items() if bool(dig(properties, name, "enum")) is chosen}

    def _end_of_clause(self, call: Call, parting: str) -> int:
        """What is said of a later command does not hold for this one."""
        stops = sorted({*(c.words[0] for c in self._speech.cues if c.kind == parting), len(self._words)})
        meaning = self._meaning_of(call)
        clauses = zip([0, *stops], stops, strict=False)
        return max((len(meaning.intersection(self._words[start:stop])), stop) for start, stop in clauses)[1]

    def _takes_a_time(self, call: Call, words: set[str]) -> bool:
        free, units = self._values_of(call, chosen=False), self._values_of(call, chosen=True).values()
        is_timed = _OF_TIME.search(as_text([*free, *units]).lower()) or _A_MOMENT.search(as_text(free))
        return bool(is_timed) or words <= _stems(self._task.tools[call.name].description)

    def _looks_into(self, condition: Cue, call: Call) -> bool:
        """Whether the call finds out if the condition holds, and is not the action that depends on it."""
        subject = set(self._words[condition.words.stop :][:2])
        named = {name for name in self._task.tools if _stems(name) & _stems(self._speech.text)}
        return bool(subject & _stems(call.name) or (named and call.name not in named))

    def _meaning_of(self, call: Call) -> set[str]:
        tool = self._task.tools[call.name]
        about = [(name, dig(each, "description")) for name, each in self._properties_of(call).items()]
        return _stems(tool.name, tool.description, about, call.arguments)


def _stem(word: str) -> str:
    return word[:4].removesuffix("s") if word.isalpha() and len(word) > 3 else word


def _stems(*values: object) -> set[str]:
    return {_stem(word.folded) for value in values for word in split(as_text(value))}
