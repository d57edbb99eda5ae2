"""Step 1: the owner's phrases."""

from frouter.models.answers import Call, Completion
from frouter.proposers.phrases.book import Phrasebook
from frouter.proposers.task import ExactProposer, Proposal, Task


class Phrases(ExactProposer):
    route = "phrase"

    def __init__(self, book: Phrasebook) -> None:
        self._book = book

    def match(self, task: Task) -> Proposal:
        matched = self._book.match(task.text)
        return matched and Completion(calls=(Call(*matched),))
