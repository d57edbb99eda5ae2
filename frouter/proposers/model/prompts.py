"""Every word that the routing model and the second opinion are told, and the reading of their verdicts.

The system prompt depends on the settings alone, so a server's prompt cache holds it, with the tools,
across rounds and requests.
"""

import re
from enum import Enum

from frouter.config import CompletionCheck
from frouter.text import Json

DECLINE = "PASS"
ABOUT = "TOOLS:"
COMPLETE = "TASK_COMPLETE"
INCOMPLETE = "TASK_INCOMPLETE"

_DECLINING = (
    "Many queries cannot be answered with the provided tools: general knowledge, how-to questions, lists, "
    "messages, and anything at a later time or on a condition. "
)
_WITH_ONE_WORD = f"Refuse those with one word: {DECLINE}. "
_IN_WORDS = "Answer those briefly in the user's language, and call no tool. "
_CALLING = (
    "Otherwise make all independent calls at once, without optional arguments that the user did not state.\n"
)
_SECOND_OPINION = (
    "You operate the tools of a device in the user's home or network. They act at once.\n"
    "If the user wants a tool used but a required value is missing, or is not among its choices, ask for it "
    "in one short question, and never guess.\n"
    f'If the user asks what you or the tools can do, write "{ABOUT}" and then say it briefly.\n'
    "If the user does not want a tool used right now (general knowledge, talk, how-to questions, things "
    f"that no tool does, or something for later), answer with one word: {DECLINE}. "
    "Another assistant takes those.\n"
)
_REPORTING = "When a tool has returned, report the outcome briefly in the user's language"
_VERDICT_LINE = (
    f", and add a last line: {COMPLETE}, or {INCOMPLETE} if part of the request is left and you are not "
    "waiting for the user's choice."
)

_QUESTIONS = {
    "permissive": f"Answer {COMPLETE} or {INCOMPLETE}.",  # The system prompt has said what they mean.
    "strict": f"Is every part of my request done? Say {COMPLETE} or {INCOMPLETE}.",
}


class Verdict(Enum):
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    UNCLEAR = "unclear"


_WORDS = {COMPLETE: Verdict.COMPLETE, INCOMPLETE: Verdict.INCOMPLETE}
_DECORATION = " \t*`\"'[]()."
_SENTENCE_ENDS = ("\n", ".", "!", "?", "。", "！", "？")
_LABEL = re.compile(r"(?:status|verdict)\W{0,4}$", re.IGNORECASE)


def asks_for_verdict(check: CompletionCheck) -> bool:
    return check.enabled and check.mode == "permissive" and not check.always_true


def system_prompt(check: CompletionCheck) -> str:
    declining = _DECLINING + (_IN_WORDS if check.always_true else _WITH_ONE_WORD)
    return declining + _CALLING + _REPORTING + (_VERDICT_LINE if asks_for_verdict(check) else ".")


def second_opinion_prompt(check: CompletionCheck) -> str:
    return _SECOND_OPINION + _CALLING + _REPORTING + (_VERDICT_LINE if asks_for_verdict(check) else ".")


def check_question(check: CompletionCheck) -> str:
    return _QUESTIONS[check.mode]


def warm_up_message(tool_name: str) -> Json:
    """It draws a call, because some servers report confidence for words and not for calls."""
    return {"role": "user", "content": f"Call {tool_name} now."}


def split_verdict(text: str) -> tuple[str, Verdict | None]:
    """A reply without the verdict that ends or opens it, and that verdict."""
    trimmed = text.rstrip(_DECORATION + "\n")
    for word, verdict in _WORDS.items():
        if trimmed.endswith(word):
            reply = _LABEL.sub("", trimmed.removesuffix(word)).rstrip(" \t*`\"'[(")
            # Within a sentence it may be anything, as in "this is not TASK_COMPLETE".
            stands_alone = not reply or reply.endswith(_SENTENCE_ENDS)
            return reply.strip(), verdict if stands_alone else None
    first_line, _, rest = text.partition("\n")
    if verdict_first := _WORDS.get(first_line.strip(_DECORATION)):
        return rest.strip(), verdict_first
    return text, None


def read_verdict(text: str) -> Verdict:
    """From the answer to the check's question."""
    named = [word for word in _WORDS if word in text]
    if len(named) != 1:
        return Verdict.UNCLEAR
    leads = text.lstrip(_DECORATION).startswith(named[0])
    return _WORDS[named[0]] if leads or split_verdict(text)[1] else Verdict.UNCLEAR
