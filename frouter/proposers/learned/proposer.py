"""Step 2: the sentences of examples.jsonl as they are written there, and then the matcher."""

from collections.abc import Sequence

from frouter.language import MAX_COMMAND_CHARS
from frouter.models.answers import Call, Completion
from frouter.proposers.learned.examples import Example, Index, misfit, well_taught
from frouter.proposers.learned.lessons import lesson_of
from frouter.proposers.learned.school import School
from frouter.proposers.task import Doubt, Ending, ExactProposer, Proposal, Task
from frouter.tools.tool import Tool

_NO_COMMAND = Ending("no-command")


class Learned(ExactProposer):
    route = "learned"

    def __init__(self, examples: Sequence[Example], school: School) -> None:
        """The examples fit the tools."""
        self._lines, self._taught, self._school = Index(examples), well_taught(examples), school

    def match(self, task: Task) -> Proposal:
        matcher, remembered = self._school.matcher, self._school.remembered
        if len(task.text) > MAX_COMMAND_CHARS or not (self._lines.lines or remembered.lines):
            return None
        task.matcher = matcher
        view = task.view = matcher.view(task.speech) if matcher else None
        leaning = (
            (Call(view.leaning, None),) if view and view.leaning in task.all_tools and view.leaning else ()
        )
        line = self._lines.find(task.text, task.speech) or remembered.find(task.text, task.speech)
        if line and not misfit(line, task.all_tools):
            if line.calls and (line.is_owners or not task.may_follow_up):
                return Completion(calls=tuple(Call(*call) for call in line.calls))
            if not line.calls and line.is_owners and not task.answers_a_question:
                return _NO_COMMAND
            if not line.calls and _may_rule_out(task, self._taught):
                task.doubts += (
                    [Doubt("no-command", leaning)] if leaning else []
                )  # For the note that nothing ran.
                return _NO_COMMAND
        elif view and view.call and not task.may_follow_up:
            return Completion(calls=(Call(*view.call),))
        elif (
            view
            and matcher
            and view.no_command
            and not task.doubts
            and _may_rule_out(task, self._taught & matcher.taught)
        ):
            return _NO_COMMAND
        return Doubt("unsure", leaning) if self._lines.lines else None

    def ended(self, task: Task) -> None:
        if (calls := lesson_of(task)) is not None:
            self._school.add(task.text, calls)

    def saying_for(self, tool: Tool) -> str | None:
        said = (
            line.say for line in self._lines.lines.values() if [name for name, _ in line.calls] == [tool.name]
        )
        return next(said, None)


def _may_rule_out(task: Task, taught: set[str]) -> bool:
    """Nobody asks for the builtin `sleep` by itself, so it needs no teaching."""
    untaught = (tool for name, tool in task.tools.items() if name not in taught)
    is_known = all(tool.name == "sleep" and not tool.origin for tool in untaught)
    return is_known and not (task.may_follow_up or task.asks_about_tools)
