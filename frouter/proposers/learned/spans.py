"""Finding the words that are copied into an argument: free text, or a number.

Every run of words competes with every other, and with "nowhere". A run is scored by what stands before it, in
it and after it.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

from frouter.proposers.learned.classifier import (
    Pause,
    Weights,
    correct,
    passes,
    score,
    sharer,
    softmax,
    trimmed,
)
from frouter.proposers.learned.sentence import NUMBER, RARE, Sentence

NOWHERE = range(0)

_LONGEST = 12
_GLUE = frozenset("-_./:@")  # Free text does not end in the middle of "nas-2.lan".


class Scene(NamedTuple):
    """A sentence as one parameter of one tool sees it."""

    runs: list[range]
    starts: Sequence[Sequence[str]]
    insides: Sequence[Sequence[str]]
    ends: Sequence[Sequence[str]]


def scene(sentence: Sentence, tool: str, numeric: bool) -> Scene:
    forms, gaps, speech = sentence.forms, sentence.gaps, sentence.speech
    breaks = [at for at, gap in enumerate(gaps) if numeric or gap not in _GLUE or at in (0, len(forms))]
    runs = [
        range(first, stop)
        for first, stop in combinations(breaks, 2)
        if (sentence.words[first:stop] == [NUMBER] if numeric else stop - first <= _LONGEST)
    ]
    shapes = ["^", *(_shape(speech.text[word.start]) for word in speech.words), "$"]
    around = ["^", "^", *forms, "$", "$"]
    cued = {at for cue in speech.cues for at in cue.words}
    starts, insides, ends = [], [], []
    for at in range(len(forms)):
        far_left, left, word, right, far_right = around[at : at + 5]
        before, shape, after = shapes[at : at + 3]
        lefts = [f"{left}[", f"{tool} {left}[", f"{far_left} {left}[", f"{gaps[at]}|[", f"{before}~[{shape}"]
        rights = [
            f"]{right}",
            f"{tool}]{right}",
            f"]{right} {far_right}",
            f"]|{gaps[at + 1]}",
            f"{shape}]~{after}",
        ]
        starts.append([tool, *lefts, f"[{word}"])
        insides.append([f"={word}", f"{tool}={word}", f"~{shape}{word == RARE}", f"!{at in cued}"])
        ends.append([*rights, f"{word}]"])
    return Scene(runs, starts, insides, ends)


def _shape(letter: str) -> str:
    return "A" if letter.isupper() else "9" if letter.isdecimal() else "a"


def find(weights: Weights, seen: Scene) -> tuple[range, float]:
    """The likeliest run, and its chance."""
    return max(zip([NOWHERE, *seen.runs], _chances(weights, seen), strict=True), key=lambda pair: pair[1])


def train(given: Iterable[tuple[Scene, range]], pause: Pause) -> Weights:
    share, samples = sharer(), []
    for (runs, *roles), answer in (sample for sample in given if sample[1] in (NOWHERE, *sample[0].runs)):
        shared = ([tuple(map(share, features)) for features in role] for role in roles)
        samples.append((Scene(list(map(share, runs)), *shared), answer))
    weights: Weights = {}
    for (whole, answer), step, some in passes(samples, pause):
        seen = Scene(whole.runs, *([some(features) for features in role] for role in whole[1:]))
        starts, ends = [0.0] * len(seen.starts), [0.0] * len(seen.starts)
        for run, error in [*zip(seen.runs, _chances(weights, seen)[1:], strict=True), (answer, -1.0)]:
            if run:
                starts[run[0]] += error
                ends[run[-1]] += error
        insides = accumulate(start - end for start, end in zip(starts, [0.0, *ends], strict=False))
        for role, errors in zip(seen[1:], (starts, insides, ends), strict=True):
            for features, error in zip(role, errors, strict=True):
                correct(weights, features, error, 2 * step)
    return trimmed(weights)


def _chances(weights: Weights, seen: Scene) -> list[float]:
    starts, insides, ends = ([score(weights, features) for features in role] for role in seen[1:])
    upto = [0.0, *accumulate(insides)]
    return softmax([0.0, *(starts[r.start] + upto[r.stop] - upto[r.start] + ends[r[-1]] for r in seen.runs)])
