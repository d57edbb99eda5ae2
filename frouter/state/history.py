"""The latest requests in which tools were called."""

import os
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path

from frouter.state.store import HISTORY, Store
from frouter.text import Json

MAX_ENTRIES = 200


class History:
    def __init__(self, state_dir: Path, warn: Callable[[str], None]) -> None:
        self.store = Store(state_dir / HISTORY, MAX_ENTRIES, warn, numbered=True)
        self._last_number: int | None = None

    def add(self, caller: str, entry: Json) -> None:
        with self.store.lock:
            if self._last_number is None:
                numbers = (key.partition("-")[0] for key in self.store.names())
                self._last_number = max((int(n) for n in numbers if n.isdecimal()), default=0)
            self._last_number += 1
            # Numbered, since the clock can step back; with our pid, since `frouterd ask` writes here too.
            key = f"{self._last_number:012}-{os.getpid()}"
            self.store.put(key, {"caller": caller, "time": round(time.time(), 6), "entry": entry})

    def read(self, caller: str | None, since: float) -> Iterator[Json]:
        """Newest first. A `caller` of None sees everyone's."""
        for key in sorted(self.store.names(), reverse=True):
            saved = self.store.peek(key)
            if saved and saved["time"] > since and caller in (None, saved["caller"]):
                moment = datetime.fromtimestamp(saved["time"], timezone.utc)
                yield {"timestamp": moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ"), **saved["entry"]}
