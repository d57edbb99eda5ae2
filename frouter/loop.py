"""The tool loop, shared by the daemon and the library.

Somebody proposes calls, each is validated and run in order, and the results go back to whoever
proposes next. All of its state is the `Transcript`, so a loop that was left by an exception (to ask
for confirmation, or because the client hung up) goes on from there when it is run again.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from frouter.models.answers import Call, Completion
from frouter.text import Json, dig
from frouter.tools.schema import BadArguments, conform
from frouter.tools.tool import Result, Tool


class Outcome(NamedTuple):
    call: Call
    result: Result
    ran: bool = True
    """False when the call was refused."""


class Transcript:
    def __init__(self, messages: list[Json]) -> None:
        self.messages = messages
        self.rounds: list[list[Outcome]] = []
        self.waiting: list[Call] = []
        """What is left of the last round."""

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for outcomes in self.rounds for outcome in outcomes]

    def add(self, completion: Completion) -> None:
        used = {dig(call, "id") for message in self.messages for call in message.get("tool_calls") or ()}
        for call in completion.calls:
            unused_id = "" if call.id in used else call.id
            self.waiting.append(Call(call.name, call.arguments, unused_id, call.provider_fields))
            used.add(call.id)
        self.messages.append(completion._replace(calls=tuple(self.waiting)).wire())
        if completion.calls:
            self.rounds.append([])

    def record(self, outcome: Outcome, shown: str) -> None:
        call = self.waiting.pop(0)
        self.rounds[-1].append(outcome)
        self.messages.append({"role": "tool", "tool_call_id": call.id, "name": call.name, "content": shown})


def validate(call: Call, tools: Mapping[str, Tool]) -> Call | Result:
    """The call as it would run, or the refusal that goes back to the model."""
    if call.name not in tools:
        return Result.failure(f"There is no tool named {call.name}.")
    if call.arguments is None:
        return Result.failure("The arguments are not one whole JSON object.")
    try:
        return call.with_arguments(conform(call.arguments, tools[call.name].parameters))
    except BadArguments as error:
        return Result.failure(f"Not run: {error}")


def valid_calls(calls: Iterable[Call], tools: Mapping[str, Tool]) -> list[Call]:
    """Those that would run, as they would run."""
    return [checked for call in calls if isinstance(checked := validate(call, tools), Call)]


def run_loop(
    transcript: Transcript,
    tools: Mapping[str, Tool],
    propose: Callable[[], Completion | None],
    perform: Callable[[Tool, Json], Result],
    show: Callable[[str], str] = str,
    stops_at_failure: bool = False,
) -> Completion | None:
    """Runs until `propose` answers in words, which is returned, or has nothing more.

    `show` makes what the model reads of a result. With `stops_at_failure`, the calls after a failed one in
    its round do not run, since they may depend on it.
    """
    while True:
        while transcript.waiting:
            checked = validate(transcript.waiting[0], tools)
            if stops_at_failure and not all(done.result.ok for done in transcript.rounds[-1]):
                checked = Result.failure("Not run, because an earlier call of this round failed.")
            if isinstance(checked, Result):
                outcome = Outcome(transcript.waiting[0], checked, ran=False)
            else:
                outcome = Outcome(checked, perform(tools[checked.name], checked.arguments or {}))
            transcript.record(outcome, show(outcome.result.text))
        completion = propose()
        if completion is None or not completion.calls:
            return completion
        transcript.add(completion)
