"""Reading one argument: it is copied from the sentence, or chosen among the values that were taught.

Tools that declare a parameter in the same way learn it together, so "lounge" has to be taught only once.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from frouter.language import Speech, split
from frouter.proposers.learned import classifier, spans
from frouter.proposers.learned.classifier import NOTHING, Classifier, Pause, Sample, Weights
from frouter.proposers.learned.examples import Call
from frouter.proposers.learned.sentence import NUMBER, RARE, Copies, Sentence, masked, pairs
from frouter.text import Json, as_text, dump, parse
from frouter.tools.schema_syntax import is_number, resolve
from frouter.tools.tool import Tool

_OWN_SPELLING, _HINT = 4.0, 3.0  # The weights that such words start with.
_MOSTLY = 0.85

Labelled = Sequence[tuple[str, list[str]]]
"""The words of each sentence, after its label: the value that was chosen, as JSON."""


class Command(NamedTuple):
    sentence: Sentence
    call: Call
    copies: Copies

    def words(self) -> list[str]:
        """Free text is hidden, and a number that is not copied is a word like any other."""
        copied = {run.start for run in self.copies.values()}
        said = enumerate(zip(self.sentence.words, self.sentence.speech.words, strict=True))
        words = [typed.folded if word == NUMBER and at not in copied else word for at, (word, typed) in said]
        return masked(words, self.copies)

    def label(self, name: str) -> str:
        """A value that was chosen, as JSON."""
        is_chosen = name in self.call.arguments and name not in self.copies
        return dump(self.call.arguments[name]) if is_chosen else NOTHING

    def choices(self) -> list[str]:
        """The tool itself as "", and each chosen value."""
        return [
            "",
            *(f"{name}={self.label(name)}" for name in self.call.arguments if name not in self.copies),
        ]


class Parameter(NamedTuple):
    chooser: Classifier
    finder: Weights
    """Empty unless values are copied."""
    numeric: bool
    inside: dict[str, int]
    """The words that have stood in its free text."""
    names: dict[str, str]
    """The words that clearly mean a label."""
    phrases: dict[str, int]
    """The usual runs of those, since "room" means something only after "living"."""
    hints: dict[str, str]
    """The words that may be what meant a label, and were never met without it."""
    noun: str
    """Its own name, unless it is a flag. "The room" names no room."""
    is_named: bool
    """Its values are said by name, as colours are. An action has many words."""

    def choose(self, command: Command, name: str) -> tuple[str, float]:
        _, words, features = _sample(command, name, self.noun, self.names, bool(self.finder))
        label, chance = next(iter(self.chooser.chances(features, self.chooser.votes(words)).items()))
        if self.is_named and not any(map(self.hints.get, words)):
            return next(filter(None, map(self.names.get, words)), NOTHING), 1.0
        return label, chance

    @property
    def is_listed(self) -> bool:
        return not self.finder and len(self.chooser.weights) > 1

    def saying(self, words: Sequence[str], label: str) -> list[int]:
        """Where the words name that value."""
        own = () if self.finder else spelling(label)
        return [at for at, word in enumerate(words) if word in own or self.names.get(word) == label]

    def supports(self, words: Sequence[str], label: str) -> bool:
        if isinstance(parts := parse(label or "null"), list | dict) and len(parts) > 1:
            return set(spelling(label)) <= set(words)  # "The hall" does not mean ["hall", "study"].
        return bool(self.saying(words, label)) or label in map(self.hints.get, words)

    def fragments(self, words: Sequence[str]) -> Iterator[int]:
        """Where only a part of a value's name stands."""
        for run in _named(words, self.names):
            if " ".join(words[at] for at in run) not in self.phrases:
                yield from (at for at in run if words[at] not in self.phrases)


def declared(tool: Tool, used: Iterable[str] = ()) -> dict[str, Json]:
    """Each parameter's schema. Calls may also use names that "properties" lacks."""

    def followed(schema: Any) -> Json:
        own = schema if isinstance(schema, dict) else {}
        target = resolve(own["$ref"], tool.parameters) if "$ref" in own else None
        return own | target if isinstance(target, dict) else own

    properties = followed(tool.parameters).get("properties", {})
    return {name: followed(properties.get(name)) for name in (*properties, *used)}


def has_enum(schema: Json) -> bool:
    """Also inside the wrappers that generators put around one."""
    return any(mark in dump(schema) for mark in ('"enum":', '"const":'))


def copies(speech: Speech, arguments: Json, schemas: Mapping[str, Json]) -> Copies:
    """Where a call's free text and numbers stand in a sentence."""
    found: dict[str, range] = {}
    for name, value in arguments.items():
        if not has_enum(schemas[name]):
            taken = {at for run in found.values() for at in run}
            if run := next(filter(taken.isdisjoint, places(speech, value)), None):
                found[name] = run
    return found


def places(speech: Speech, value: Any) -> Iterator[range]:
    words = speech.words
    if is_number(value):
        yield from (range(at, at + 1) for at, word in enumerate(words) if word.number == value)
    elif isinstance(value, str) and (wanted := "".join(spelling(value))):
        letters = [word.folded.replace(" ", "") for word in words]
        said = "".join(letters)
        edges = {offset: at for at, offset in enumerate(accumulate(map(len, letters), initial=0))}
        for offset in reversed(edges):  # In "ping ping.example" the value is the later one.
            if said.startswith(wanted, offset) and offset + len(wanted) in edges:
                yield range(edges[offset], edges[offset + len(wanted)])


def spelling(value: Any) -> list[str]:
    return [word.folded for word in split(as_text(value))]


def learn(
    name: str,
    listed: Sequence[Any],
    commands: Callable[[], Iterable[Command]],
    known: Mapping[str, int],
    pause: Pause,
) -> Parameter:
    """A listed value that no example has is known by its spelling alone."""
    labelled, copied = [], []
    for command in commands():
        labelled.append((command.label(name), command.words()))
        if run := command.copies.get(name):
            copied.append((command.call.arguments[name], command.sentence.words[run.start : run.stop]))
    numeric = all(is_number(value) for value, _ in copied)
    inside = Counter(word for _, words in copied for word in words)
    taught = dict(labelled)
    labelled += [(label, spelling(label)) for label in map(dump, listed) if label not in taught]
    is_flag = any(label in ("true", "false") for label, _ in labelled)
    noun = "" if is_flag else name

    telling = [(label, [word for word in words if word not in (RARE, noun)]) for label, words in labelled]
    names = _names(telling, known)
    hints = _hints(telling, names, known)
    uses = Counter(word for _, words in labelled for word in words)
    runs = Counter(" ".join(words[at] for at in run) for _, words in labelled for run in _named(words, names))
    phrases = {run: times for run, times in runs.items() if times >= uses[run] / 4}
    said = [label in map(names.get, words) for label, words in labelled if label]
    is_named = sum(said) >= _MOSTLY * len(said)

    priors = {label: dict.fromkeys(spelling(label), _OWN_SPELLING) for label in dict(labelled)}
    for word, label in (hints | names).items():
        priors[label].setdefault(word, _HINT)
    chosen = (command for command in commands() if name not in command.copies)
    samples = (_sample(command, name, noun, names, bool(copied)) for command in chosen)
    scenes = (
        (spans.scene(sentence, call.name, numeric), found.get(name, spans.NOWHERE))
        for sentence, call, found in (commands() if copied else ())
    )
    finder = spans.train(scenes, pause)
    chooser = classifier.train(samples, pause, priors)
    return Parameter(chooser, finder, numeric, dict(inside), names, phrases, hints, noun, is_named)


def _sample(command: Command, name: str, noun: str, names: Mapping[str, str], is_copied: bool) -> Sample:
    """The first feature tells "set", which comes with a level, from "up". Copied values are read first."""
    tool, arguments = command.call
    words = [word for word in command.words() if word != noun]
    has_number = not is_copied and any(map(is_number, arguments.values()))
    in_tool = [f"{tool}:{word}" for word in words]
    named = [f"={names[word]}" for word in words if word in names] or ["="]
    features = [f"{tool}#{has_number}", f"#{has_number}", *words, *in_tool, *pairs(words), *named]
    return Sample(command.label(name), words, list(dict.fromkeys(features)))


def _named(words: Sequence[str], names: Mapping[str, str]) -> Iterator[list[int]]:
    runs = groupby(range(len(words)), lambda at: names.get(words[at]))
    return (list(run) for label, run in runs if label)


def _uses(labelled: Labelled) -> dict[str, Counter[str]]:
    """By word: in how many sentences it stands with each label."""
    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for label, words in labelled:
        for word in dict.fromkeys(words):
            uses[word][label] += 1
    return uses


def _names(labelled: Labelled, known: Mapping[str, int]) -> dict[str, str]:
    sizes = Counter(label for label, _ in labelled)
    names = {}
    for word, used in _uses(labelled).items():
        [(label, times)] = used.most_common(1)
        if label and times >= _MOSTLY * used.total():
            is_frequent = times > max(1, min(known.get(word, 0) / 4, 7))
            is_no_accident = is_frequent and (sizes[label] / len(labelled)) ** times < 0.01
            if is_no_accident or word == NUMBER or word in spelling(label):
                names[word] = label
    return names


def _hints(labelled: Labelled, names: Mapping[str, str], known: Mapping[str, int]) -> dict[str, str]:
    """Where a number settles the label, as in "turn it up to 50", that says nothing about "up"."""
    uses = _uses(labelled)
    unsettled = _uses([each for each in labelled if NUMBER not in each[1]]) if NUMBER in names else uses
    hints: dict[str, str] = {}
    for label, words in labelled:
        own = spelling(label)
        if label and not any(names.get(word) == label or word in own for word in words):
            seen = uses if NUMBER in words else unsettled
            hints |= {word: label for word in words if seen[word].keys() == {label}}
    for word, used in unsettled.items():
        [(label, times)] = used.most_common(1)
        if label and times >= max(2, 0.75 * used.total(), known.get(word, 0) / 4):
            hints.setdefault(word, label)
    return hints
