"""Step 1: the owner's phrases."""

from frouter.models.answers import Call, Completion
from frouter.proposers.phrases.book import Phrasebook
from frouter.proposers.phrases.samples import samples
from frouter.proposers.task import Doubt, ExactProposer, Proposal, Task
from frouter.tools.tool import Tool


class Phrases(ExactProposer):
    route = "phrase"

    def __init__(self, book: Phrasebook) -> None:
        self._book = book

    def match(self, task: Task) -> Proposal:
        if matched := self._book.match(task.text):
            return Completion(calls=(Call(*matched),))
        if not self._book.near_miss(task.text):
            return None
        task.is_known_private |= self._book.may_be_private(task.text)
        return Doubt("near-miss")

    def saying_for(self, tool: Tool) -> str | None:
        return next((sentence for sentence, _ in samples(tool, 1)), None)
