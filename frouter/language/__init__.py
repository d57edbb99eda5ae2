"""How people say things, shared by phrases, the matcher, the guard and confirmation."""

from frouter.language.speech import Cue, Language, Speech
from frouter.language.words import MAX_COMMAND_CHARS, Word, asks, fold, split

__all__ = ["MAX_COMMAND_CHARS", "Cue", "Language", "Speech", "Word", "asks", "fold", "split"]
