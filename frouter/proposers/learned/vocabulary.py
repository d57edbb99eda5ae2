"""Counts of how the examples use their words."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from frouter.language import Cue
from frouter.proposers.learned.parameters import Command, Parameter
from frouter.proposers.learned.sentence import NUMBER, RARE, pairs, stem


class Reading:
    """A command whose tokens are its words, or `<name>` for those that give an argument."""

    def __init__(self, command: Command, parameters: Mapping[str, Parameter]) -> None:
        self.command, self.sentence, self.parameters = command, command.sentence, parameters
        self.words = command.words()
        self.tokens = list(self.words)
        for name, parameter in parameters.items():
            label = command.label(name)
            for at in command.copies.get(name) or parameter.saying(self.words, label):
                self.tokens[at] = f"<{name}>"
        self.pairs = pairs(self.tokens)
        self.cues = [cue for cue in self.sentence.speech.cues if not self._takes(cue)]

    def is_value(self, at: int) -> bool:
        return self.tokens[at][0] == "<"

    def amount(self, at: int) -> str:
        """A number that is not copied, with the word after it, which may be its unit. Otherwise empty."""
        is_amount = self.sentence.words[at] == NUMBER and self.words[at] not in (NUMBER, RARE)
        return "=" + " ".join(self.words[at : at + 2]) if is_amount else ""

    def _takes(self, cue: Cue) -> bool:
        """As a timer takes "ten minutes", and a forecast "tomorrow". Free text takes no cue."""
        taken = [self.words[at] for at in cue.words if self.is_value(at) and self.words[at] != RARE]
        return cue.kind in ("later", "reference") and (NUMBER in taken or len(taken) == len(cue.words))


class Vocabulary(NamedTuple):
    answers: bool
    """These are questions, whose calls tell something and change nothing."""
    size: int
    counts: dict[str, int]
    """In how many sentences each was met: token, pair, stem-, =amount, !cue, |mark, ?question's opening."""

    @classmethod
    def of(cls, readings: Iterable[Reading], answers: bool = False) -> "Vocabulary":
        counts: Counter[str] = Counter()
        for reading in readings:
            tokens, speech = reading.tokens, reading.sentence.speech
            found = ["", *tokens, *reading.pairs, *map(reading.amount, range(len(tokens)))]
            found += map(stem, tokens if answers else ())  # For an order, "rebooted" is not "reboot".
            found += [f"!{cue.kind}" for cue in reading.cues]
            found += [f"|{mark}" for gap in reading.sentence.gaps for mark in gap.strip()]
            found += [f"?{tokens[0]}"] * (speech.asks and not speech.is_polite)
            counts.update(dict.fromkeys(found, 1))
        return cls(answers, counts.pop("", 1), dict(counts))

    def rate(self, token: str) -> float:
        return self.counts.get(token, 0) / self.size


class Profile(NamedTuple):
    """What was learnt about one tool."""

    kinds: dict[str, str]
    """Each parameter's key among those that the tools share."""
    asked: list[str]
    """The choices that make a call answer a question."""
    vocabularies: list[Vocabulary]
    """Of the calls that act, and of those that answer."""
    gists: list[list[str]]
    needs: dict[str, list[str]]
    """What a choice never came without, as "set" needs a level."""

    def vocabulary(self, command: Command) -> Vocabulary:
        return self.vocabularies[any(choice in self.asked for choice in command.choices())]


class Background(NamedTuple):
    """What is usual for the commands of many tools, and for other talk."""

    commands: Vocabulary
    talk: Vocabulary
    filler: dict[str, int]
    """Words that many tools use, and that point to none."""
    keys: dict[str, int]
    """Words that point to a tool or to a value."""

    @classmethod
    def of(cls, tools: Sequence[Vocabulary], talk: Vocabulary, keys: dict[str, int]) -> "Background":
        total: Counter[str] = Counter()
        for tool in tools:
            total.update(tool.counts)
        spread = Counter(token for tool in tools for token in tool.counts if token.isalpha())
        filler = {word: n for word, n in spread.items() if n >= max(2, len(tools) / 5) and word not in keys}
        return cls(Vocabulary(False, sum(tool.size for tool in tools) or 1, dict(total)), talk, filler, keys)

    def is_talk(self, token: str) -> bool:
        return self.talk.counts.get(token, 0) > 1 and self.talk.rate(token) > 2.5 * self.commands.rate(token)

    def gist(self, tokens: Sequence[str]) -> tuple[str, ...]:
        """What a command cannot do without. A value alone, such as "blue", may answer any question."""
        gist = [token for token in tokens if token not in self.filler]
        return tuple(sorted(set(gist if any(token[0] != "<" for token in gist) else tokens)))
