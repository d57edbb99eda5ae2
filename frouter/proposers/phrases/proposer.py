"""Step 1: the owner's phrases."""

from frouter.models.answers import Call, Completion
from frouter.proposers.phrases.book import NearMiss, Phrasebook
from frouter.proposers.phrases.samples import samples
from frouter.proposers.task import Doubt, ExactProposer, Proposal, Task
from frouter.tools.tool import Tool


class Phrases(ExactProposer):
    route = "phrase"

    def __init__(self, book: Phrasebook) -> None:
        self._book = book

    def match(self, task: Task) -> Proposal:
        try:
            matched = self._book.only_call(task.text)
        except NearMiss:
            task.is_known_private |= self._book.may_be_private(task.text)
            return Doubt("near-miss")
        return Completion(calls=(Call(*matched),)) if matched else None

    def saying_for(self, tool: Tool) -> str | None:
        return next((sentence for sentence, _ in samples(tool, 1)), None)
