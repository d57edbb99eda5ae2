"""Step 2: the sentences of examples.jsonl as they are written there, and then the matcher."""

from collections.abc import Sequence

from frouter.language import MAX_COMMAND_CHARS
from frouter.models.answers import Call, Completion
from frouter.proposers.learned.examples import Example, Index, misfit, well_taught
from frouter.proposers.learned.lessons import lesson_of
from frouter.proposers.learned.parameters import declared, has_enum
from frouter.proposers.learned.school import School
from frouter.proposers.task import Doubt, Ending, ExactProposer, Proposal, Task
from frouter.tools.tool import Tool

_NO_COMMAND = Ending("no-command")


class Learned(ExactProposer):
    route = "learned"

    def __init__(self, examples: Sequence[Example], school: School, forwards: bool) -> None:
        """The examples fit the tools. Where nothing is forwarded, the routing model answers ordinary talk."""
        self._lines, self._taught = Index(examples), well_taught(examples)
        self._school, self._forwards = school, forwards

    def match(self, task: Task) -> Proposal:
        matcher, remembered = self._school.matcher, self._school.remembered
        if len(task.text) > MAX_COMMAND_CHARS or not (self._lines.lines or remembered.lines):
            return None
        view = matcher.view(task.speech) if matcher else None
        task.matcher, task.view = matcher, view
        leaning = view.leaning if view else None
        unsure = Doubt("unsure", (Call(leaning, None),) if leaning and leaning in task.all_tools else ())
        line = self._lines.find(task.text, task.speech) or remembered.find(task.text, task.speech)
        if line and not line.is_owners and _has_other_text(line, task):
            line = None
        if line is None and view and view.call:
            line = Example(task.text, (view.call,), is_owners=False)
        if line is None:
            if (
                matcher
                and view
                and view.no_command
                and self._may_rule_out(task, self._taught & matcher.taught)
            ):
                return _NO_COMMAND
        elif line.calls:
            # Just after a reload, the matcher and the lessons may know a tool as it was before.
            if (line.is_owners or not task.may_follow_up) and not misfit(line, task.all_tools):
                return Completion(calls=tuple(Call(*call) for call in line.calls))
        elif line.is_owners and not task.answers_a_question:
            return _NO_COMMAND
        elif self._may_rule_out(task, self._taught):
            task.doubts.append(unsure)  # For the note that nothing ran.
            return _NO_COMMAND
        return unsure if self._lines.lines else None

    def ended(self, task: Task) -> None:
        if (calls := lesson_of(task)) is not None:
            self._school.add(task.text, calls)

    def saying_for(self, tool: Tool) -> str | None:
        lines = self._lines.lines.values()
        return next((line.say for line in lines if [name for name, _ in line.calls] == [tool.name]), None)

    def _may_rule_out(self, task: Task, taught: set[str]) -> bool:
        """Nobody asks for the builtin `sleep` by itself, so it needs no teaching."""
        untaught = (task.tools[name] for name in task.tools.keys() - taught)
        is_known = all(tool.name == "sleep" and not tool.origin for tool in untaught)
        return (
            is_known and self._forwards and not (task.doubts or task.may_follow_up or task.asks_about_tools)
        )


def _has_other_text(line: Example, task: Task) -> bool:
    """A line is found whatever its case, but free text is as typed: "hunter" is not the password "Hunter"."""
    return any(
        value in line.say and value not in task.text and not has_enum(declared(tool, [key])[key])
        for name, arguments in line.calls
        if (tool := task.all_tools.get(name))
        for key, value in arguments.items()
        if isinstance(value, str)
    )
