"""The lines of the debug transcript."""

from frouter.routing.router import Answer, Decision, Forward


def local_lines(decision: Decision) -> list[str]:
    lines = []
    for done in decision.outcomes:
        lines += [f"TOOL: {done.call}", f"TOOL RESULT [{done.call.name}]: {done.result.text}"]
    if isinstance(decision.action, Answer):
        lines.append(f"ASSISTANT: {decision.action.text}")
    return [f"USER: {decision.turn.text}", *lines] if lines or decision.action is None else []


def handoff_lines(decision: Decision, accepted: bool, answer: str) -> list[str]:
    forward = decision.action
    if not isinstance(forward, Forward):
        return []
    lines = [
        f"PENDING_UPSTREAM_TURNS before: {len(forward.pending)}",
        f"PENDING_UPSTREAM_TURNS injected: {len(forward.inserted)}",
        f"PENDING_UPSTREAM_TURNS after_clear: {0 if accepted else len(forward.pending)}",
    ]
    for number, (message, reply) in enumerate(forward.pending, 1):
        lines += [f"USER{number}: {message}", f"ASSISTANT{number}: {reply}"]
    lines += [f"USER{len(forward.pending) + 1}: {decision.turn.text}", f"ASSISTANT last: {answer}"]
    return ["*** START UPSTREAM ***", *(f"    {line}" for line in lines), "*** FINISHED UPSTREAM ***"]
