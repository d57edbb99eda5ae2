"""What is written down about a request: its log line, its history entry and the debug transcript."""

from collections.abc import Container

from frouter.proposers.task import Task
from frouter.routing.exchange import Answer, Exchange
from frouter.routing.handoff import Forward
from frouter.state.logs import RequestRecord
from frouter.state.private import PRIVATE
from frouter.text import Json, clip

_HISTORY_RESULT_CHARS = 2000


def log_record(
    exchange: Exchange, tools: Container[str], client: str, ms: float, status: int
) -> RequestRecord:
    # A name that the model made up is its text, which has no place in router.log.
    names = [(done.call.name if done.call.name in tools else "?", done) for done in exchange.outcomes]
    ran = tuple(name for name, done in names if done.ran)
    failed = tuple(name for name, done in names if not done.result.ok)
    calls = exchange.cost.model_calls
    return RequestRecord(
        client, exchange.route, exchange.why, ran, failed, calls, ms, status, exchange.caller.name
    )


def history_entry(task: Task, exchange: Exchange) -> Json:
    """Of a private task, only which tools ran and whether they succeeded."""
    hides, calls, results = task.is_private, [], []
    for call, result, _ in exchange.outcomes:
        calls.append({"name": call.name, "arguments": {} if hides else call.arguments})
        shown = PRIVATE if hides else clip(result.text, _HISTORY_RESULT_CHARS)
        results.append({"name": call.name, "ok": result.ok, "result": shown})
    return {
        "session_key": exchange.session_name,
        "user_message": PRIVATE if hides else task.text,
        "tool_calls": calls,
        "tool_results": results,
        "tool_rounds": len(task.transcript.rounds),
    }


def local_lines(exchange: Exchange) -> list[str]:
    lines = []
    for done in exchange.outcomes:
        lines += [f"TOOL: {done.call}", f"TOOL RESULT [{done.call.name}]: {done.result.text}"]
    if isinstance(exchange.action, Answer):
        lines.append(f"ASSISTANT: {exchange.action.text}")
    return [f"USER: {exchange.text}", *lines] if lines or exchange.action is None else []


def handoff_lines(exchange: Exchange, answer: str | None) -> list[str]:
    """`answer` is None when the upstream did not accept the request."""
    forward = exchange.action
    if not isinstance(forward, Forward):
        return []
    lines = [
        f"PENDING_UPSTREAM_TURNS before: {len(forward.pending)}",
        f"PENDING_UPSTREAM_TURNS injected: {len(forward.inserted)}",
        f"PENDING_UPSTREAM_TURNS after_clear: {len(forward.pending) if answer is None else 0}",
    ]
    for number, (message, reply, _) in enumerate(forward.pending, 1):
        lines += [f"USER{number}: {message}", f"ASSISTANT{number}: {reply}"]
    lines += [f"USER{len(forward.pending) + 1}: {exchange.text}", f"ASSISTANT last: {answer or ''}"]
    return ["*** START UPSTREAM ***", *(f"    {line}" for line in lines), "*** FINISHED UPSTREAM ***"]
