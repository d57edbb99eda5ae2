"""Choosing one label for a set of features: a softmax regression whose cost does not grow with the labels.

An index shortlists the labels that the clues point to. Only those are scored, in learning and after it.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

NOTHING = ""
"""The label that is on every shortlist."""

_SHORTLIST = 5
_LABELS_PER_CLUE = 40
_PASSES = 16
_STEP = 0.25
_KEPT = 0.6  # Of a sample's features in each pass, so that no label leans on a single one.
_HEAD_START = 3.0  # Or a telling clue would share its weight with the small words around it.

Weights = dict[str, float]
Pause = Callable[[], None]
"""Called between small pieces of work, so that the caller can let others run, or give up by raising."""

_Sample = TypeVar("_Sample")


class Sample(NamedTuple):
    label: str
    clues: Sequence[str]
    features: Sequence[str]
    """The first is never left out."""


class Classifier(NamedTuple):
    weights: dict[str, Weights]
    """By label."""
    pointers: dict[str, Weights]
    """By clue: how strongly it points to each label."""

    def votes(self, clues: Iterable[str]) -> Weights:
        """The labels that the clues point to, the strongest first."""
        votes: Weights = defaultdict(float)
        for pointed in filter(None, map(self.pointers.get, clues)):
            for label, strength in pointed.items():
                votes[label] += strength
        return _ranked(votes)

    def chances(self, features: Sequence[str], votes: Weights) -> Weights:
        """The likeliest first."""
        labels = _shortlist(votes)
        shares = softmax([score(self.weights[label], features) for label in labels])
        return _ranked(dict(zip(labels, shares, strict=True)))


def train(given: Iterable[Sample], pause: Pause, priors: Mapping[str, Weights] = {}) -> Classifier:
    share = sharer()
    samples = [
        Sample(label, tuple(map(share, clues)), tuple(map(share, rest))) for label, clues, rest in given
    ]
    del share
    weights: dict[str, Weights] = {NOTHING: {}} | {sample.label: {} for sample in samples}
    classifier = Classifier(weights, dict(_pointers(samples, pause)))
    for clue, pointed in classifier.pointers.items():
        for label, strength in pointed.items():
            weights[label][clue] = _HEAD_START * strength
    for label in priors.keys() & weights.keys():
        weights[label].update(priors[label])
    contests = []
    while samples:
        pause()
        label, clues, features = samples.pop()
        labels = dict.fromkeys([label, *_shortlist(classifier.votes(clues))])
        contests.append((features, [weights[each] for each in labels]))
    for (features, contestants), step, some in passes(contests, pause):
        kept = some(features)
        errors = softmax([score(each, kept) for each in contestants])
        errors[0] -= 1
        for each, error in zip(contestants, errors, strict=True):
            correct(each, kept, error, step)
    for label in weights:
        pause()
        weights[label] = trimmed(weights[label])
    return classifier


def passes(
    samples: list[_Sample], pause: Pause
) -> Iterator[tuple[_Sample, float, Callable[[Sequence[str]], list[str]]]]:
    """Each sample several times, with the size of the step and a way to keep some of its features."""
    chance = random.Random(0)

    def some(features: Sequence[str]) -> list[str]:
        return [features[0], *(feature for feature in features[1:] if chance.random() < _KEPT)]

    for done in range(_PASSES):
        chance.shuffle(samples)
        for sample in samples:
            pause()
            yield sample, _STEP / (1 + done / 3), some


def sharer() -> Callable[[Any], Any]:
    """Gives one object for all that are equal, which halves the memory."""
    seen: dict[Any, Any] = {}
    return lambda value: seen.setdefault(value, value)


def score(weights: Weights, features: Iterable[str]) -> float:
    return sum(map(weights.get, features, repeat(0.0)))


def softmax(scores: Sequence[float]) -> list[float]:
    top = max(scores)
    powers = [math.exp(each - top) for each in scores]
    total = sum(powers)
    return [power / total for power in powers]


def correct(weights: Weights, features: Iterable[str], error: float, step: float) -> None:
    for feature in features if abs(error) > 0.02 else ():
        weights[feature] = weights.get(feature, 0.0) - error * step


def trimmed(weights: Weights) -> Weights:
    share = sharer()
    return {feature: share(round(weight, 2)) for feature, weight in weights.items() if abs(weight) > 0.08}


def _pointers(samples: Sequence[Sample], pause: Pause) -> Iterator[tuple[str, Weights]]:
    sizes = Counter(sample.label for sample in samples)
    rates: dict[str, Weights] = defaultdict(lambda: defaultdict(float))
    for label, clues, _ in samples:
        pause()
        for clue in clues:
            rates[clue][label] += 1 / sizes[label]
    alike: dict[object, Weights] = {}
    for clue, rate in rates.items():
        pause()
        total = sum(rate.values()) + 0.02  # A clue that was met once says less than one that is usual.
        if best := [label for label in _ranked(rate) if label != NOTHING][:_LABELS_PER_CLUE]:
            pointed = {label: round(rate[label] / total, 2) for label in best}
            yield clue, alike.setdefault(tuple(pointed.items()), pointed)


def _shortlist(votes: Weights) -> list[str]:
    return [NOTHING, *list(votes)[:_SHORTLIST]]


def _ranked(values: Weights) -> Weights:
    return {key: values[key] for key in sorted(values, key=values.__getitem__, reverse=True)}
