"""Every word that the routing model is told.

The system prompt depends on the settings alone, so a server's prompt cache holds it, with the tools,
across rounds and requests.
"""

from frouter.config import CompletionCheck

DECLINE = "PASS"
COMPLETE = "TASK_COMPLETE"
INCOMPLETE = "TASK_INCOMPLETE"

_CALLING = (
    "You operate this device's tools. Call tools only when the user asks for something that a tool does, "
    "to be done now. Make all independent calls at once. Leave out optional arguments that the user did "
    "not state."
)
_DECLINING = (
    f"For anything else answer with the one word {DECLINE}: general questions, chat, how-to questions, "
    "things for later, things no tool does."
)
_DECLINING_IN_WORDS = "For anything else call no tool, and answer briefly in the user's language."
_REPORTING = "After the results, tell the user the outcome briefly, in their language"
_VERDICT_LINE = f", then end with a last line: {COMPLETE}, or {INCOMPLETE} if something is left."

_QUESTIONS = {
    "permissive": f"Is my request done, or waiting for my choice? Say {COMPLETE} or {INCOMPLETE}.",
    "strict": f"Is every part of my request done? Say {COMPLETE} or {INCOMPLETE}.",
}


def asks_for_verdict(check: CompletionCheck) -> bool:
    return check.enabled and check.mode == "permissive" and not check.always_true


def system_prompt(check: CompletionCheck) -> str:
    declining = _DECLINING_IN_WORDS if check.always_true else _DECLINING
    return "\n".join((_CALLING, declining, _REPORTING + (_VERDICT_LINE if asks_for_verdict(check) else ".")))


def check_question(check: CompletionCheck) -> str:
    return _QUESTIONS[check.mode]


def warm_up_message(tool_name: str) -> str:
    """It draws a call, because some servers report confidence for words and not for calls."""
    return f"Call {tool_name} now."
