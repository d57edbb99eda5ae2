"""Keeping a model from doing the same thing twice within one request."""

import itertools
import re
from collections.abc import Sequence

from frouter.loop import Outcome
from frouter.models.answers import Call

_OF_REPEATING = re.compile(
    r"\b(twice|thrice|times|and again|(zwei|drei|vier|\d+ ?)mal|fois|veces|\d+ ?x)\b|[两二三四五\d][次遍下]"
)


def each_once(calls: tuple[Call, ...], message: str) -> tuple[Call, ...]:
    """The same call several times in a row is a stutter, unless the message asks for that."""
    return calls if _OF_REPEATING.search(message.lower()) else tuple(c for c, _ in itertools.groupby(calls))


def without_repeats(
    calls: Sequence[Call], rounds: Sequence[Sequence[Outcome]], last_proposed: Sequence[Call] = ()
) -> list[Call]:
    """The calls that are worth making. None at all means that the model is stuck.

    `last_proposed` is the last round as the model wrote it, with the repeats that were left out.
    """
    if any(done.result.in_doubt and done.call in calls for outcomes in rounds for done in outcomes):
        return []
    last = rounds[-1] if rounds else ()
    all_went_well = all(done.result.ok for done in last)
    # After a failure a model tends to start over. Otherwise only a repeated opening is a repeat:
    # reading a value again after changing it is not.
    if all_went_well:
        starts_over = last_proposed and calls[: len(last_proposed)] == last_proposed
        succeeded = list(last_proposed) if starts_over else [done.call for done in last]
    else:
        succeeded = [done.call for outcomes in rounds for done in outcomes if done.result.ok]
    fresh: list[Call] = []
    for call in calls:
        if call in succeeded and not (fresh and all_went_well):
            succeeded.remove(call)
        else:
            fresh.append(call)
    return fresh
