"""What a message asks for, going by the examples: one call for sure, surely none, or something in between.

A classifier names the likeliest tool, and its arguments are read. Then every word has to be accounted for.
Most flaws stop the call outright. A few only count against it, and the evidence has to outweigh them.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

from frouter.language import Language, Speech, Word
from frouter.proposers.learned import parameters, spans
from frouter.proposers.learned.account import Account, Flaw
from frouter.proposers.learned.classifier import NOTHING, Classifier, Weights
from frouter.proposers.learned.examples import Call, Example, misfit
from frouter.proposers.learned.parameters import Command, Parameter
from frouter.proposers.learned.sentence import LONGEST_COMMAND, NUMBER, Sentence, clues
from frouter.proposers.learned.vocabulary import Background, Profile, Reading, Vocabulary
from frouter.text import Json, parse
from frouter.tools.tool import Tool

_FEWEST_EXAMPLES = 8
_RANKED = 30
_COSTS = {Flaw.ASIDE: 2.5, Flaw.ODD: 2.5, Flaw.UNLIKE: 4.5}  # In log-odds. Any other flaw is final.
_UNCLEAR_TEXT = 8  # How much more a doubt about the ends of free text weighs than one about the tool.
_MOST_EVIDENCE = 7.0


class View(NamedTuple):
    """With neither `call` nor `no_command`, the matcher is unsure."""

    ranking: tuple[tuple[str, float], ...]
    """The likeliest tools, with their chances."""
    none: float
    """The chance that it is no command."""
    why: str
    call: Call | None = None
    no_command: bool = False
    leaning: str | None = None
    """The tool that it looks like a command for."""
    stoppers: tuple[str, ...] = ()
    """As typed."""


class Judgement(NamedTuple):
    agrees: bool | None
    """None for a tool that was not taught."""
    leftover: tuple[str, ...] = ()
    """The words that could negate, delay or limit the call, or name a value that it lacks."""


class Model(NamedTuple):
    """Plain data, so that it can be stored as JSON."""

    taught: list[str]
    languages: list[str]
    """Those in which all of these have examples."""
    known: dict[str, int]
    """In how many examples each word stands, outside free text."""
    picker: Classifier
    parameters: dict[str, Parameter]
    profiles: dict[str, Profile]
    backgrounds: list[Background]
    """For the calls that act, and for those that answer."""

    @classmethod
    def from_json(cls, data: Any) -> "Model":
        taught, languages, known, picker, learnt, profiles, backgrounds = data
        for profile in profiles.values():
            profile[2] = [Vocabulary(*each) for each in profile[2]]
        return cls(
            taught,
            languages,
            known,
            Classifier(*picker),
            {kind: Parameter(Classifier(*chooser), *rest) for kind, (chooser, *rest) in learnt.items()},
            {name: Profile(*profile) for name, profile in profiles.items()},
            [Background(Vocabulary(*own), Vocabulary(*talk), *rest) for own, talk, *rest in backgrounds],
        )


class Matcher:
    """It never changes, so threads may share it."""

    def __init__(self, model: Model, tools: Mapping[str, Tool], language: Language) -> None:
        self.model, self.taught = model, frozenset(model.taught)
        self._tools, self._language = tools, language

    def view(self, speech: Speech) -> View:
        sentence = Sentence(speech, self.model.known)
        votes, chances = self._chances(sentence)
        none = chances.pop(NOTHING)
        unscored = [(name, 0.0) for name in votes if name not in chances]
        ranking = (*chances.items(), *unscored)[:_RANKED]
        content = list(compress(sentence.words, (self._is_content(word, speech) for word in speech.words)))
        has_key = any(word in self.model.backgrounds[0].keys for word in content)
        is_short = len(speech.words) <= LONGEST_COMMAND
        is_order = has_key and is_short and not speech.has("question", "talk")
        if not (is_order or self._is_foreign(sentence)) and self._is_other_talk(none, content, has_key):
            return View(ranking, none, "it is unlike the commands in the examples", no_command=True)
        if not ranking:
            return View(ranking, none, "the examples are in other words, or in another language")
        name, chance = ranking[0]
        # Near misses are taught as non-commands, so a negated or delayed order has hardly any chance.
        is_near_miss = is_order and (chance >= 0.02 or speech.has("negation", "later", "condition"))
        leaning = name if chance >= 0.5 or is_near_miss else None
        unsure = View(ranking, none, "the examples do not settle it", leaning=leaning)
        examples = sum(vocabulary.size for vocabulary in self.model.profiles[name].vocabularies)
        if chance < 0.5 or examples < _FEWEST_EXAMPLES or not is_short:
            return unsure
        return self._weigh(unsure, sentence, votes)

    def judge(self, speech: Speech, name: str, arguments: Json) -> Judgement:
        """Holds a call that somebody else proposes against the message."""
        if name not in self.taught or name not in self._tools or not speech.words:
            return Judgement(None)
        sentence = Sentence(speech, self.model.known)
        _, chances = self._chances(sentence)
        none = chances.pop(NOTHING)
        agrees = none < 0.98 and chances.get(name, 0) > max(chances.values(), default=1) / 3
        copies = parameters.copies(speech, arguments, parameters.declared(self._tools[name], arguments))
        leftover = self._leftover(Command(sentence, Call(name, arguments), copies))
        return Judgement(agrees, _as_typed(speech, leftover))

    def _weigh(self, unsure: View, sentence: Sentence, votes: Weights) -> View:
        """The evidence for a call of the likeliest tool, against its flaws."""
        name, chance = unsure.ranking[0]
        command, clarity, is_clear = self._read(sentence, name)
        findings = list(self._account(command).findings())
        if not is_clear:
            findings.append((Flaw.VALUE, None))
        if command.copies:  # The tool must be as likely without the words of its free text.
            chance = min(chance, self.model.picker.chances(sentence.features(command.copies), votes)[name])
        evidence = _log_odds(chance) + _UNCLEAR_TEXT * math.log(clarity)
        if evidence > sum(_COSTS.get(flaw, math.inf) for flaw, _ in findings):
            return unsure._replace(call=command.call, why="every word is accounted for")
        if not findings:
            return unsure._replace(why=Flaw.TEXT.value) if clarity < chance else unsure
        gravest = min((flaw for flaw, _ in findings), key=list(Flaw).index)
        final = [(flaw, at) for flaw, at in findings if flaw not in _COSTS]
        stoppers = _as_typed(sentence.speech, (at for _, at in final or findings if at is not None))
        return unsure._replace(why=gravest.value, stoppers=stoppers)

    def _leftover(self, command: Command) -> Iterator[int]:
        """Only the flaws that could make the call wrong, since a model knows more words than we do."""
        account, words, sentence = self._account(command), command.words(), command.sentence
        wanted = [(each, command.label(key)) for key, each in self._parameters(command.call.name).items()]
        unsaid = [(each, label) for each, label in wanted if not each.supports(words, label)]
        is_open = account.is_open or any(label and each.is_listed and each.is_named for each, label in unsaid)
        begins_with_verb = 1 in account.idle and sentence.gaps[1] == " "  # "Extinguish the ..."
        usual = self.model.backgrounds[True]
        for flaw, at in account.findings():
            if at is None:
                continue
            word = words[at]
            if flaw is Flaw.CONFLICT:
                is_name = any(word in each.names for each, _ in wanted)
                matters = is_name or any(word in each.hints for each, _ in unsaid)
            elif flaw in (Flaw.NEW, Flaw.MISPLACED):
                is_only_talk = word in usual.talk.counts and word not in usual.commands.counts
                may_be_value = is_open and not (at == 0 and begins_with_verb)
                is_content = self._is_content(sentence.speech.words[at], sentence.speech)
                matters = is_content and (word in usual.keys or is_only_talk or may_be_value)
            else:
                matters = flaw is Flaw.CUE or (flaw is Flaw.NUMBER and word != NUMBER)
            if matters:
                yield at

    def _chances(self, sentence: Sentence) -> tuple[Weights, Weights]:
        votes = self.model.picker.votes(clues(sentence.words))
        return votes, self.model.picker.chances(sentence.features({}), votes)

    def _is_content(self, word: Word, speech: Speech) -> bool:
        return not (self._language.is_common(word, speech) or self._language.is_idle(word, speech))

    def _is_foreign(self, sentence: Sentence) -> bool:
        has_known_word = any(word in self.model.known for word in sentence.words)
        return sentence.speech.language not in self.model.languages or not has_known_word

    def _is_other_talk(self, none: float, content: list[str], has_key: bool) -> bool:
        """Words that no command has count for it, and those that point to a tool against it."""
        picker = self.model.picker
        strange = sum(word not in picker.pointers for word in content)
        pull = max(picker.votes(clues(content)).values(), default=0)
        return _log_odds(none) + min(strange, 3) - min(pull, 3) - 3 * has_key > 0.5

    def _parameters(self, name: str) -> dict[str, Parameter]:
        return {key: self.model.parameters[kind] for key, kind in self.model.profiles[name].kinds.items()}

    def _account(self, command: Command) -> Account:
        name, model = command.call.name, self.model
        reading = Reading(command, self._parameters(name))
        return Account(reading, model.profiles[name], model.backgrounds, self._language)

    def _read(self, sentence: Sentence, tool: str) -> tuple[Command, float, bool]:
        """The likeliest arguments, the chance that the right words were copied, and whether all are valid."""
        arguments: Json = {}
        copies: dict[str, range] = {}
        command, clarity, is_clear = Command(sentence, Call(tool, arguments), copies), 1.0, True
        speech = sentence.speech
        # Numbers come first, even one that is chosen ("half"), since they tell "set" from "up".
        wanted = sorted(self._parameters(tool).items(), key=lambda pair: not pair[1].finder)
        for name, parameter in (pair for pair in wanted if pair[1].finder):
            run, chance = spans.find(parameter.finder, spans.scene(sentence, tool, parameter.numeric))
            clarity *= chance
            if run:
                is_clear &= all(set(run).isdisjoint(other) for other in copies.values())
                copies[name] = run
                arguments[name] = speech.words[run[0]].number if parameter.numeric else speech.said(run)
        for name, parameter in (pair for pair in wanted if pair[0] not in copies):
            label, chance = parameter.choose(command, name)
            is_said = not label or parameter.supports(command.words(), label)
            is_clear &= is_said and chance >= 0.55
            if label:
                arguments[name] = parse(label)
        is_clear &= None not in arguments.values() and not misfit(Example("", (command.call,)), self._tools)
        return command, clarity, is_clear


def _log_odds(chance: float) -> float:
    return min(math.log((chance + 1e-9) / (1 - chance + 1e-9)), _MOST_EVIDENCE)


def _as_typed(speech: Speech, positions: Iterable[int]) -> tuple[str, ...]:
    """Neighbouring words are joined, so that "don't" stays whole."""
    runs: list[range] = []
    for at in sorted(set(positions)):
        first = runs.pop().start if runs and runs[-1].stop == at else at
        runs.append(range(first, at + 1))
    return tuple(map(speech.said, runs))
