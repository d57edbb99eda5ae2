import pytest

from frouter.loop import Outcome
from frouter.models.answers import Call
from frouter.proposers.model.prompts import Verdict, read_verdict, split_verdict
from frouter.proposers.model.repeats import without_repeats
from frouter.proposers.task import Task
from frouter.tools.tool import Result

COMPLETE, INCOMPLETE, UNCLEAR = Verdict


@pytest.mark.parametrize(
    ("text", "reply", "verdict"),
    [
        ("It is on.\nTASK_COMPLETE", "It is on.", COMPLETE),
        ("It is on. TASK_COMPLETE.", "It is on.", COMPLETE),
        ("灯已打开。TASK_COMPLETE", "灯已打开。", COMPLETE),
        ("Half.\n\n**TASK_INCOMPLETE**\n", "Half.", INCOMPLETE),
        ("On\nStatus: TASK_COMPLETE", "On", COMPLETE),
        ("TASK_COMPLETE", "", COMPLETE),
        ("TASK_COMPLETE\nIt is on.", "It is on.", COMPLETE),
        ("This is not TASK_COMPLETE", "This is not", None),
        ("It is on.", "It is on.", None),
    ],
)
def test_an_inline_verdict_is_stripped(text, reply, verdict):
    assert split_verdict(text) == (reply, verdict)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("TASK_COMPLETE", COMPLETE),
        ("`TASK_INCOMPLETE`: the fan is left", INCOMPLETE),
        ("All done. TASK_COMPLETE", COMPLETE),
        ("It is not TASK_COMPLETE", UNCLEAR),
        ("TASK_COMPLETE or TASK_INCOMPLETE", UNCLEAR),
        ("TASK_COMP", UNCLEAR),
        ("", UNCLEAR),
    ],
)
def test_the_checks_answer(text, verdict):
    assert read_verdict(text) is verdict


def rounds_of(text):
    """Rounds between bars. A letter is a call; ! marks a failure and ? one whose fate is unknown."""
    return [
        [
            Outcome(Call(word[0], {}), Result("", ok=len(word) == 1, in_doubt="?" in word))
            for word in part.split()
        ]
        for part in text.split("|")
    ]


@pytest.mark.parametrize(
    ("rounds", "is_open"),
    [
        ("a", False),
        ("a!", True),
        ("a! | a", False),
        ("a! | b", True),
        ("a! a", True),
        ("a | a!", True),
        ("x! | a", False),
    ],
)
def test_which_failures_were_made_good(rounds, is_open):
    task = Task("")
    task.tools, task.transcript.rounds = dict.fromkeys("ab"), rounds_of(rounds)
    assert task.has_open_failure() is is_open


@pytest.mark.parametrize(
    ("rounds", "proposed", "fresh"),
    [
        ("a", "a", ""),
        ("a b", "ba", ""),
        ("a", "ab", "b"),
        ("a", "ba", "ba"),
        ("a | b", "a", "a"),
        ("a!", "a", "a"),
        ("a | b!", "ab", "b"),
        ("a! b", "ab", "a"),
        ("a? | b", "a", ""),
    ],
)
def test_what_counts_as_a_repeat(rounds, proposed, fresh):
    kept = without_repeats([Call(name, {}) for name in proposed], rounds_of(rounds))
    assert "".join(call.name for call in kept) == fresh


def test_a_round_that_was_trimmed_counts_as_the_model_wrote_it():
    both = [Call("a", {}), Call("b", {})]
    assert without_repeats(both, rounds_of("a | b"), last_proposed=both) == []
    assert without_repeats(both[:1], rounds_of("a | b"), last_proposed=both) == both[:1]
