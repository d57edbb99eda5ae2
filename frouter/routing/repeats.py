"""Keeping a model from doing the same thing twice within one request."""

from collections.abc import Sequence

from frouter.loop import Outcome
from frouter.models.answers import Call


def without_repeats(calls: Sequence[Call], rounds: Sequence[Sequence[Outcome]]) -> list[Call]:
    """The calls that are worth making. None at all means that the model is stuck."""
    if any(done.result.in_doubt and done.call in calls for outcomes in rounds for done in outcomes):
        return []
    last = rounds[-1] if rounds else ()
    # After a failure a model tends to start over. Otherwise only a repeated opening is a repeat:
    # reading a value again after changing it is not.
    all_went_well = all(done.result.ok for done in last)
    earlier = [last] if all_went_well else rounds
    succeeded = [done.call for outcomes in earlier for done in outcomes if done.result.ok]
    fresh: list[Call] = []
    for call in calls:
        if call in succeeded and not (fresh and all_went_well):
            succeeded.remove(call)
        else:
            fresh.append(call)
    return fresh
