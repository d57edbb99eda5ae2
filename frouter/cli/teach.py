"""frouterd teach"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice

from frouter.cli import EXIT_USAGE, local
from frouter.cli.home import command_line, load_config
from frouter.cli.output import Failure, counted, show, to_stderr
from frouter.cli.teach_file import ExamplesFile, Lesson, lesson_of, teachable, version_of
from frouter.cli.teach_lessons import COMMANDS, NEAR_MISSES, SENTENCES, TALK, lines_in, prompt_for
from frouter.config import Config
from frouter.models.answers import Usage, without_thinking
from frouter.models.client import ModelClient, ModelError, Offer
from frouter.models.deltas import Assembly
from frouter.net.watch import Watch
from frouter.proposers.learned.examples import Example, misfit
from frouter.proposers.learned.learning import learn
from frouter.proposers.learned.matcher import View
from frouter.text import Json
from frouter.tools.tool import Tool

_PAUSES_S = (2, 10, 60)  # After a refusal that may pass, such as a rate limit.
_TRIES = 2  # For an answer with a usable line.
_LONGEST_ANSWER_CHARS = 16_000
_COUNTED = {"stream_options": {"include_usage": True}}
_HELD_OUT = 5  # One line in so many.
_CONFUSED_FROM = 2


def run(options: argparse.Namespace) -> int:
    config = load_config(options)
    with local.opened(config, local.Unlogged(config)) as app:
        local.connect(app)
        tools = teachable(app.router.tools)
    if unknown := [name for name in options.tools if name not in tools]:
        raise Failure(f"there is no tool called {unknown[0]}; choose from {', '.join(tools)}", EXIT_USAGE)
    if not tools:
        raise Failure(f"there is no tool to teach; declare one in {config.functions_file}")
    examples, teacher, failed = ExamplesFile(config), Teacher(config), 0
    chosen = [tool for name, tool in tools.items() if name in (options.tools or tools)]
    languages = [name.strip().title() for name in options.language or ["English"]]
    lessons = lessons_due(chosen, languages, examples.lessons())
    if lessons and not config.upstreams:
        raise Failure(f'the upstream model writes the examples; add "upstream" to {config.file}')

    for number, lesson in enumerate(lessons, 1):
        lines = teacher.give(lesson, tools)
        added = examples.add(lines) if lines else 0
        failed += not added
        subject = f"{lesson.tool or 'ordinary talk'} ({lesson.language}, {lesson.angle})"
        show(f"{number}/{len(lessons)} {subject}: {counted(added, 'example')}; {teacher.spent} so far")
    if not lessons:
        show("Nothing is new or changed.")
    # A tool whose script or MCP server is missing may well come back.
    taught = {lesson.tool for lesson in examples.lessons() if lesson.tool and "__" not in lesson.tool}
    if gone := taught.difference(tools, app.catalog.without_script):
        examples.rewrite(lambda line: bool((old := lesson_of(line)) and old.tool in gone))
        show(f"dropped the examples of tools that are gone: {', '.join(sorted(gone))}")
    for say in retire_near_misses(examples, tools):
        show(f"retired, since it is now a command: {say}")
    show("\n".join(scores(examples, tools)))
    if failed:
        raise Failure(f"{counted(failed, 'request')} brought no usable example; run this again to retry")
    show(f"Next: {command_line('reload', options)}")
    return 0


def lessons_due(tools: Sequence[Tool], languages: Sequence[str], given: Collection[Lesson]) -> list[Lesson]:
    """Commands come first, so a near miss that stands above a tool's commands is older than that tool."""
    versions = {tool.name: version_of(tool) for tool in tools}
    subjects = [(name, language) for language in languages for name in versions]
    subjects += sorted(
        (old.tool, old.language) for old in given if versions.get(old.tool, old.version) != old.version
    )
    lessons = [
        Lesson(name, versions[name], language, angle)
        for angles in (COMMANDS, NEAR_MISSES)
        for name, language in subjects
        for angle in angles
    ]
    lessons += [Lesson("", "", language, angle) for language in languages for angle in TALK]
    return [lesson for lesson in dict.fromkeys(lessons) if lesson not in given]


class Teacher:
    """The upstream, or the first of its fallbacks that answers."""

    def __init__(self, config: Config) -> None:
        self._clients = [(model.model, ModelClient(model)) for model in config.upstreams]
        self._limit_s = config.upstream_timeout_s
        self._usage = Usage()

    @property
    def spent(self) -> str:
        return f"{'' if self._usage.known else 'at least '}{counted(self._usage.total_tokens, 'token')}"

    def give(self, lesson: Lesson, tools: Mapping[str, Tool]) -> list[Json]:
        for _ in range(_TRIES):
            answer = self._ask(prompt_for(lesson, tools))
            if lines := list(islice(lines_in(answer, lesson, tools), 2 * SENTENCES)):
                return lines
        return []

    def _ask(self, prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        for pause_s in (*_PAUSES_S, 0):
            may_pass = False
            for name, client in list(self._clients):
                try:
                    answer = client.complete(messages, Offer(), _COUNTED, Watch(self._limit_s), _is_enough)
                except ModelError as error:
                    to_stderr(f"{name}: {error}")
                    self._clients.append(self._clients.pop(0))  # The next request need not wait for it.
                    may_pass |= error.timed_out or error.status == 429 or (error.status or 0) >= 500
                else:
                    self._usage += answer.usage
                    return answer.text
            if not may_pass:
                break
            time.sleep(pause_s)
        raise Failure("no upstream answers; `frouterd check` tells more, and `teach` will go on from here")


def _is_enough(answer: Assembly) -> bool:
    """A weak model may repeat itself until its context is full."""
    text = without_thinking(answer.text)
    return text.count('"say"') > 2 * SENTENCES or len(text) > _LONGEST_ANSWER_CHARS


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
