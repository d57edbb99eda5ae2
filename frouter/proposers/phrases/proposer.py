"""Step 1: the owner's phrases."""

from frouter.models.answers import Call, Completion
from frouter.proposers.phrases.book import Phrasebook
from frouter.proposers.phrases.samples import samples
from frouter.proposers.task import ExactProposer, Proposal, Task
from frouter.tools.tool import Tool


class Phrases(ExactProposer):
    route = "phrase"

    def __init__(self, book: Phrasebook) -> None:
        self._book = book

    def match(self, task: Task) -> Proposal:
        matched = self._book.match(task.text)
        return matched and Completion(calls=(Call(*matched),))

    def saying_for(self, tool: Tool) -> str | None:
        return next((sentence for sentence, _ in samples(tool, 1)), None)
