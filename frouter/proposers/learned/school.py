"""Learning in the background, once for each set of examples. It lasts as long as the process."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from frouter.language import Language
from frouter.proposers.learned.classifier import Pause
from frouter.proposers.learned.examples import Call, Example, Index, fitting, misfit
from frouter.proposers.learned.learning import learn
from frouter.proposers.learned.lessons import Lessons
from frouter.proposers.learned.matcher import Matcher, Model
from frouter.state.store import LEARNED, open_private
from frouter.text import digest
from frouter.tools.tool import Tool
from frouter.version import VERSION

_FORMAT = 3
_SLICE_S = 0.0005  # Python would let a request wait 5 ms for this thread, at each read and write.
_REST = 10  # Times as long as learning took, before it is done again for new lessons.
_GATHER_S = 0.5
_DECLINES = 20  # They change little, so only this many together are worth learning again.


class _Superseded(Exception):
    pass


class Course(NamedTuple):
    """What one config has to teach."""

    examples: Sequence[Example]
    """Also those whose tools have not come yet."""
    tools: Mapping[str, Tool]
    language: Language
    ignore_words: Sequence[str]


class School:
    def __init__(self, state_dir: Path, warn: Callable[[str], None], saves: bool) -> None:
        self.matcher: Matcher | None = None
        """The latest. It may be that of the config before, or None while the first is learnt."""
        self.remembered = Index()
        self.is_ready = threading.Event()
        self._lessons = Lessons(state_dir / LEARNED, warn)
        self._cache = state_dir / LEARNED / "matcher"
        self._warn, self._saves = warn, saves
        self._lock, self._studying = threading.RLock(), threading.Lock()
        self._course: Course | None = None
        self._key = ""
        self._is_due = False
        self._slice_ends = self._rest_ends = 0.0

    def begin(self, course: Course) -> None:
        """Whatever was being learnt is given up."""
        with self._lock:
            self._course, self._key, self._is_due = course, "", False
            if course.examples or self.matcher or self.remembered.lines or self._cache.parent.exists():
                self.is_ready.clear()
                self._plan(course, 0)
            else:
                self.is_ready.set()

    def add(self, say: str, calls: tuple[Call, ...]) -> None:
        with self._lock:
            if course := self._course:
                self.remembered.add(self._lessons.add(say, calls, course.tools))
                if not self._is_due:
                    self._plan(course, max(_GATHER_S, self._rest_ends - time.monotonic()))

    def forget(self) -> None:
        with self._lock:
            self._lessons.store.clear()
            if self._course and self.remembered.lines:
                self.matcher, self.remembered = None, Index()
                self.begin(self._course._replace())

    def _plan(self, course: Course, delay_s: float) -> None:
        timer = threading.Timer(delay_s, self._attend, [course])
        timer.daemon = self._is_due = True
        try:
            timer.start()
        except RuntimeError:
            self._is_due = False
            self._warn("there is no thread to learn the examples in; raise the limit on processes and reload")
            self.is_ready.set()

    def _attend(self, course: Course) -> None:
        with self._studying, contextlib.suppress(_Superseded):
            started = time.process_time()
            try:
                self._study(course, partial(self._pause, course))
            except MemoryError:
                self._warn("there is too little memory to learn the examples; shorten examples.jsonl")
            finally:
                self._rest_ends = time.monotonic() + _REST * (time.process_time() - started)
                with self._while_current(course):
                    self.is_ready.set()

    @contextlib.contextmanager
    def _while_current(self, course: Course) -> Iterator[None]:
        with self._lock:
            if course is not self._course:
                raise _Superseded
            yield

    def _pause(self, course: Course) -> None:
        if time.monotonic() > self._slice_ends:
            time.sleep(_SLICE_S / 10)
            with self._while_current(course):
                self._slice_ends = time.monotonic() + _SLICE_S

    def _study(self, course: Course, pause: Pause) -> None:
        examples, tools, language, ignore_words = course
        with self._while_current(course):
            lessons = [each for each in self._lessons.all(tools) if not misfit(each, tools)]
            self.remembered, self._is_due = Index(lessons), False
        commands = [each[:2] for each in lessons if each.calls]
        of_examples = digest(_FORMAT, VERSION, ignore_words)
        for example in examples:
            pause()
            of_examples = digest(of_examples, example[:2], example.is_owners)
        key = of_examples + digest(commands, (len(lessons) - len(commands)) // _DECLINES)
        if key == self._key:
            return
        shapes = {name: digest(tool.parameters, tool.phrases) for name, tool in tools.items()}
        saved = self._load(key, shapes, pause)
        if not (saved or self.matcher) and (older := self._load(of_examples, shapes, pause)):
            with self._while_current(course):  # It lacks only the latest lessons, so it serves meanwhile.
                self.matcher = Matcher(older, tools, language)
        lines = () if saved else list(Index([*lessons, *fitting(examples, tools)[0]]).lines.values())
        model = saved or learn(tools, lines, language, pause).model
        if self._saves and model.profiles and not saved:  # First, since `ask` ends once it has a matcher.
            self._save(course, [key, shapes], model)
        with self._while_current(course):
            self.matcher, self._key = Matcher(model, tools, language) if model.profiles else None, key

    def _load(self, key: str, shapes: Mapping[str, str], pause: Pause) -> Model | None:
        """It may know more tools, since those of MCP servers come later."""

        def pausing(value: object) -> object:
            pause()
            return value

        with (
            contextlib.suppress(OSError, ValueError, TypeError, AttributeError),
            self._cache.open(encoding="ascii") as file,
        ):
            saved_key, saved_shapes = json.loads(file.readline())
            if saved_key.startswith(key) and shapes.items() <= saved_shapes.items():
                return Model.from_json(json.loads(file.read(), object_hook=pausing, parse_float=cache(float)))
        return None

    def _save(self, course: Course, heading: object, model: Model) -> None:
        # `frouterd ask` may be saving too. The lessons' store removes a draft whose writer was killed.
        draft = self._cache.with_name(f"{threading.get_native_id()}.tmp")
        try:
            with open(open_private(draft, os.O_TRUNC), "w", encoding="ascii") as file:
                file.write(json.dumps(heading) + "\n")
                for piece in json.JSONEncoder(separators=(",", ":")).iterencode(model):
                    self._pause(course)
                    file.write(piece)
            with self._while_current(course):
                os.replace(draft, self._cache)
        except OSError as error:
            self._warn(f"cannot write {self._cache} ({error.strerror}); the next start will learn again")
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
