"""Is the request done?"""

import re
from enum import Enum

from frouter.proposers.model.prompts import COMPLETE, INCOMPLETE


class Verdict(Enum):
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"
    UNCLEAR = "unclear"


_WORDS = {COMPLETE: Verdict.COMPLETE, INCOMPLETE: Verdict.INCOMPLETE}
_DECORATION = " \t*`\"'[]()."
_SENTENCE_ENDS = ("\n", ".", "!", "?", "。", "！", "？")
_LABEL = re.compile(r"(?:status|verdict)\W{0,4}$", re.IGNORECASE)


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
