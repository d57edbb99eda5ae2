"""From examples to a matcher. The same examples always give the same one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from frouter.language import Language
from frouter.proposers.learned import classifier, parameters
from frouter.proposers.learned.classifier import NOTHING, Pause, Sample
from frouter.proposers.learned.examples import Call, Example, well_taught
from frouter.proposers.learned.matcher import Matcher, Model
from frouter.proposers.learned.parameters import Command, Parameter
from frouter.proposers.learned.sentence import LONGEST_COMMAND, RARE, Sentence, clues, masked
from frouter.proposers.learned.vocabulary import Background, Profile, Reading, Vocabulary
from frouter.proposers.phrases.samples import samples
from frouter.text import digest, dump
from frouter.tools.schema import conform
from frouter.tools.tool import Tool

_USUAL = 5


def learn(
    tools: Mapping[str, Tool], examples: Iterable[Example], language: Language, pause: Pause = lambda: None
) -> Matcher:
    """The examples must fit the tools. Those with several calls teach nothing."""
    schemas = {name: parameters.declared(tool) for name, tool in tools.items()}
    examples = list(examples)
    groups: dict[str, list[tuple[str, Call]]] = defaultdict(list)
    for example in [*examples, *_phrases(tools)] if examples else ():
        pause()
        if len(example.calls) < 2:
            name, arguments = example.calls[0] if example.calls else (NOTHING, {})
            mended = conform(arguments, tools[name].parameters) if name else arguments
            groups[name].append(
                (example.say, Call(name, arguments if dump(mended) == dump(arguments) else mended))
            )

    def read(names: Iterable[str], known: Mapping[str, int]) -> Iterator[Command]:
        """Afresh each time, since all the readings together would take more memory than the matcher."""
        for say, call in (example for name in names for example in groups.get(name, ())):
            pause()
            speech = language.read(say)
            if 0 < len(speech.words) <= LONGEST_COMMAND:
                copies = parameters.copies(speech, call.arguments, schemas.get(call.name, {}))
                yield Command(Sentence(speech, known), call, copies)

    known: Counter[str] = Counter()
    for sentence, _, copies in read(groups, {}):
        known.update(dict.fromkeys(masked(sentence.words, copies), 1))
    del known[RARE]
    picker = classifier.train(_samples(read(groups, known)), pause)
    talk = Vocabulary.of(Reading(command, {}) for command in read([NOTHING], known))

    kinds = {
        tool: {name: digest(name, s) for name, s in schemas[tool].items()} for tool in picker.weights if tool
    }
    pools: dict[tuple[str, str], list[str]] = defaultdict(list)
    for tool, own in kinds.items():
        for name_and_kind in own.items():
            pools[name_and_kind].append(tool)
    learnt = {
        kind: parameters.learn(
            name, schemas[pool[0]][name].get("enum", ()), partial(read, pool, known), known, pause
        )
        for (name, kind), pool in pools.items()
    }
    profiles = {tool: _profile(list(read([tool], known)), own, learnt) for tool, own in kinds.items()}

    owns = [own for profile in profiles.values() for own in profile.vocabularies if own.counts]
    keys = [
        word
        for own in owns
        for word in own.counts
        if word.isalpha() and own.rate(word) > max(0.1, 4 * talk.rate(word))
    ]
    keys += [word for parameter in learnt.values() for word in parameter.names]
    backgrounds = [
        Background.of(each, talk, dict.fromkeys(keys, 1))
        for each in ([own for own in owns if not own.answers], owns)
    ]
    for profile in profiles.values():
        pause()
        profile.gists[:] = map(
            list, dict.fromkeys(backgrounds[bool(mood)].gist(tokens) for mood, *tokens in profile.gists)
        )
    taught = sorted(well_taught(examples) & profiles.keys())
    return Matcher(Model(taught, dict(known), picker, learnt, profiles, backgrounds), tools, language)


def _profile(commands: Sequence[Command], kinds: dict[str, str], learnt: Mapping[str, Parameter]) -> Profile:
    """Its gists are still whole sentences, each after a mark for those that answer."""
    wanted = {name: learnt[kind] for name, kind in kinds.items()}
    by_choice = defaultdict(list)
    for command in commands:
        for choice in command.choices():
            by_choice[choice].append(command)
    usual = {choice: group for choice, group in by_choice.items() if len(group) >= _USUAL}
    questions = {
        choice: sum(c.sentence.speech.has("question") for c in group) / len(group)
        for choice, group in usual.items()
    }
    # A tool may do both, as with action=on|off|status. Then "is it off?" must not borrow from the status.
    acts = any(rate < 0.1 and len(usual[choice]) >= 2 * _USUAL for choice, rate in questions.items())
    asked = [
        choice
        for choice, rate in questions.items()
        if (choice and rate >= 0.5 if acts else not choice and rate >= 0.3)
    ]
    moods: tuple[list[Reading], list[Reading]] = [], []
    for command in commands:
        moods[any(choice in asked for choice in command.choices())].append(Reading(command, wanted))
    vocabularies = [Vocabulary.of(moods[answers], answers) for answers in (False, True)]
    gists = [["?" * answers, *each.tokens] for answers in (False, True) for each in moods[answers]]
    copied = [name for name, parameter in wanted.items() if parameter.finder]
    needs = {
        choice: [name for name in copied if all(name in c.call.arguments for c in group)]
        for choice, group in usual.items()
    }
    return Profile(kinds, asked, vocabularies, gists, needs)


def _samples(commands: Iterable[Command]) -> Iterator[Sample]:
    """A command with free text is also shown without it."""
    for sentence, call, copies in commands:
        yield Sample(call.name, clues(masked(sentence.words, copies)), sentence.features(copies))
        if masked(sentence.words, copies) != sentence.words:
            yield Sample(call.name, clues(sentence.words), sentence.features({}))


def _phrases(tools: Mapping[str, Tool]) -> Iterator[Example]:
    for name, tool in tools.items():
        yield from (Example(say, (Call(name, given),)) for say, given in samples(tool, 3 * len(tool.phrases)))
