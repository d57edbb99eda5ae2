"""From examples to a matcher. The same examples always give the same one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from frouter.language import Language
from frouter.language.speech import CODES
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
    examples = list(examples)
    groups = _by_tool([*examples, *_phrases(tools)] if examples else [], tools, pause)
    schemas = {
        name: parameters.declared(tools[name], (key for _, call in group for key in call.arguments))
        for name, group in groups.items()
        if name
    }

    def read(names: Iterable[str], known: Mapping[str, int]) -> Iterator[Command]:
        """Afresh each time, since all the readings together would take more memory than the matcher."""
        for say, call in (example for name in names for example in groups.get(name, ())):
            pause()
            speech = language.read(say)
            if 0 < len(speech.words) <= LONGEST_COMMAND:
                copies = parameters.copies(speech, call.arguments, schemas.get(call.name, {}))
                yield Command(Sentence(speech, known), call, copies)

    known: Counter[str] = Counter()
    spoken = set()
    for sentence, call, copies in read(groups, {}):
        spoken.add((call.name, sentence.speech.language))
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

    backgrounds = _backgrounds(profiles.values(), learnt.values(), talk)
    for profile in profiles.values():
        pause()
        gists = dict.fromkeys(backgrounds[bool(mood)].gist(tokens) for mood, *tokens in profile.gists)
        profile.gists[:] = map(list, gists)
    taught = sorted(well_taught(examples) & profiles.keys())
    languages = [code for code in CODES if all((tool, code) in spoken for tool in taught)]
    model = Model(taught, languages, dict(known), picker, learnt, profiles, backgrounds)
    return Matcher(model, tools, language)


def _by_tool(
    examples: Iterable[Example], tools: Mapping[str, Tool], pause: Pause
) -> dict[str, list[tuple[str, Call]]]:
    """With the arguments as the tool would get them."""
    groups = defaultdict(list)
    for say, calls, *_ in (example for example in examples if len(example.calls) < 2):
        pause()
        call = calls[0] if calls else Call(NOTHING, {})
        mended = conform(call.arguments, tools[call.name].parameters) if calls else {}
        is_sound = dump(mended) == dump(call.arguments)  # Then the lines go on sharing one call.
        groups[call.name].append((say, call if is_sound else Call(call.name, mended)))
    return groups


def _backgrounds(
    profiles: Iterable[Profile], learnt: Iterable[Parameter], talk: Vocabulary
) -> list[Background]:
    owns = [own for profile in profiles for own in profile.vocabularies if own.counts]
    keys = {word: 1 for parameter in learnt for word in parameter.names}
    for own in owns:
        keys |= {w: 1 for w in own.counts if w.isalpha() and own.rate(w) > max(0.1, 4 * talk.rate(w))}
    acting = [own for own in owns if not own.answers]
    return [Background.of(acting, talk, keys), Background.of(owns, talk, keys)]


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
    if any(rate < 0.1 for rate in questions.values()):
        asked = [choice for choice, rate in questions.items() if choice and rate >= 0.5]
    else:
        asked = [""] if questions.get("", 0) >= 0.3 else []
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
