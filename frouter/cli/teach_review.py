"""What the matcher makes of the taught lines."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from frouter.cli.teach_file import ExamplesFile, lesson_of
from frouter.proposers.learned.examples import Example, misfit
from frouter.proposers.learned.learning import learn
from frouter.proposers.learned.matcher import View
from frouter.tools.tool import Tool

_HELD_OUT = 5  # One line in so many.
_CONFUSED_FROM = 2


def retire_near_misses(file: ExamplesFile, tools: Mapping[str, Tool]) -> list[str]:
    """Drops our non-commands that a tool taught after them would surely carry out."""
    examples = _usable(file, tools)
    taught_at = {
        e.calls[0].name: at for at, e in reversed(list(enumerate(examples))) if e.calls and lesson_of(e.line)
    }
    newest = max(taught_at.values(), default=0)
    suspects = {at for at, example in enumerate(examples[:newest]) if not example.calls}
    for _ in range(2):  # With no near misses the matcher is too bold, so it judges again, knowing the others.
        views = _views(file, tools, examples, suspects.__contains__)
        suspects = {at for at, _, view in views if view.call and taught_at.get(view.call.name, 0) > at}
    retired = [examples[at] for at in sorted(suspects)]
    if retired:
        file.rewrite(lambda line: any(line == example.line for example in retired))
    return [example.say for example in retired]


def scores(file: ExamplesFile, tools: Mapping[str, Tool]) -> Iterator[str]:
    tried, right, wrong = Counter[str](), Counter[str](), Counter[str]()
    confused = Counter[tuple[str, str]]()
    for _, example, view in _views(file, tools, _usable(file, tools), lambda at: at % _HELD_OUT == 0):
        name = example.calls[0].name if example.calls else ""
        tried[name] += 1
        if view.call:
            (right if (view.call,) == example.calls else wrong)[name] += 1
        if name and view.ranking and view.ranking[0][0] != name and view.ranking[0][1] > view.none:
            confused[name, view.ranking[0][0]] += 1
    yield "On lines held out from the matcher:"
    for name in filter(tried.get, tools):
        rivals = [
            rival for (own, rival), count in confused.items() if own == name and count >= _CONFUSED_FROM
        ]
        note = f"; confused with {', '.join(rivals)}" if rivals else ""
        yield f"  {name}: {right[name]} of {tried[name]} right, {wrong[name]} wrong{note}"
    yield f"  non-commands: {wrong['']} of {tried['']} acted on"


def _usable(file: ExamplesFile, tools: Mapping[str, Tool]) -> list[Example]:
    return [example for example in file.examples() if not misfit(example, tools)]


def _views(
    file: ExamplesFile, tools: Mapping[str, Tool], examples: list[Example], hold_out: Callable[[int], bool]
) -> list[tuple[int, Example, View]]:
    """Our lines at these places, as seen by a matcher that has learnt all the others."""
    held = {at: example for at, example in enumerate(examples) if hold_out(at) and lesson_of(example.line)}
    if not held:
        return []
    matcher = learn(tools, (example for at, example in enumerate(examples) if at not in held), file.language)
    return [(at, example, matcher.view(file.language.read(example.say))) for at, example in held.items()]
