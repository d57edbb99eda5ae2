"""A folder of small JSON files, one for each key.

A file is written beside its place and renamed, so a kill leaves the old one or the new one. Nothing is
synced, to spare flash: after a power cut the checksum shows the damage, and the file is set aside.
Reads go to the disk, so a file deleted by `frouterd forget` is gone for the daemon too.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from frouter.text import Json, dig, digest, encode, parse_or_none

FORMAT = 2
ROUTES, LEARNED, SESSIONS, CHAINS, HISTORY = "routes", "learned", "sessions", "responses", "history"
"""The folders."""

_SUFFIX = ".json"

T = TypeVar("T")


def newest(items: Sequence[T], count: int, size: int) -> list[T]:
    """The last few that fit in so many bytes of JSON."""
    kept: list[T] = []
    for item in reversed(items[-count:]):
        size -= len(encode(item))
        if size < 0:
            break
        kept.insert(0, item)
    return kept


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def open_private(path: str | Path, flags: int) -> int:
    """Opens for writing, making the file and its folders for the owner alone."""
    flags |= os.O_WRONLY | os.O_CREAT
    try:
        return os.open(path, flags, 0o600)
    except FileNotFoundError:
        make_private_folder(Path(path).parent)
        return os.open(path, flags, 0o600)


class Store:
    def __init__(
        self,
        folder: Path,
        capacity: int,
        warn: Callable[[str], None],
        numbered: bool = False,
        upgrade: Callable[[Any, float], Any] = lambda data, _: data,
    ) -> None:
        """`numbered` keys sort by age, which file times do not after the clock has stepped back.

        `upgrade` takes the data of a file in format 1, and the time at which it was written.
        """
        self._upgrade = upgrade
        self.capacity = capacity
        self.lock = threading.RLock()
        self._folder = str(folder)
        self._warn = warn
        self._numbered = numbered
        self._by_age: dict[str, None] | None = None
        # What the disk would not take, so that serving goes on. None stands for a deletion.
        self._unsaved: dict[str, Json | None] = {}

    def peek(self, key: str) -> Any:
        with self.lock:
            return self._unsaved[key] if key in self._unsaved else self._read(key)

    def get(self, key: str) -> Any:
        """Unlike `peek`, this counts as a use. A full store drops what was used longest ago."""
        with self.lock:
            value = self.peek(key)
            if value is not None and self._by_age is not None:
                self._touch(key)
            return value

    def put(self, key: str, value: Json) -> None:
        with self.lock:
            self._touch(key)
            while len(self._index()) > self.capacity:
                self.delete(next(iter(self._index())))
            try:
                self._write(key, value)
                self._unsaved.pop(key, None)
            except OSError as error:
                self._warn(f"cannot write in {self._folder} ({error.strerror}); keeping changes in memory")
                self._remove_file(key)  # The old value must not come back after a restart.
                self._unsaved[key] = value

    def delete(self, key: str) -> None:
        with self.lock:
            self._index().pop(key, None)
            self._unsaved.pop(key, None)
            if not self._remove_file(key):
                self._unsaved[key] = None

    def clear(self) -> int:
        """Raises OSError, since whoever asks for this has to know that it did not happen."""
        with self.lock, contextlib.suppress(FileNotFoundError):
            self._unsaved, self._by_age = {}, None
            names = os.listdir(self._folder)
            for name in names:
                if not name.endswith(".tmp"):
                    Path(self._folder, name).unlink(missing_ok=True)
            return sum(name.endswith(_SUFFIX) for name in names)
        return 0

    def names(self) -> list[str]:
        """With those that another process has written meanwhile."""
        with self.lock:
            index = self._index()
            with contextlib.suppress(OSError):
                written = (name for name in os.listdir(self._folder) if name.endswith(_SUFFIX))
                index.update(dict.fromkeys(name.removesuffix(_SUFFIX) for name in written))
            return list(index)

    def _path(self, key: str) -> str:
        return f"{self._folder}/{key}{_SUFFIX}"

    def _remove_file(self, key: str) -> bool:
        try:
            os.unlink(self._path(key))
        except OSError:
            return not os.path.exists(self._path(key))
        return True

    def _touch(self, key: str) -> None:
        index = self._index()
        index.pop(key, None)
        index[key] = None

    def _index(self) -> dict[str, None]:
        """Made on the first write, so that many files do not slow the start."""
        if self._by_age is None:
            ages = {}
            with contextlib.suppress(OSError), os.scandir(self._folder) as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):
                        if entry.name.endswith(_SUFFIX):
                            ages[entry.name.removesuffix(_SUFFIX)] = entry.stat().st_mtime_ns
                        elif entry.name.endswith(".tmp") and not os.path.exists(f"/proc/{entry.name[:-4]}"):
                            os.unlink(entry)  # Its writer was killed.
            self._by_age = dict.fromkeys(
                sorted(ages, key=None if self._numbered else lambda key: (ages[key], key))
            )
        return self._by_age

    def _read(self, key: str) -> Any:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                stored, written = parse_or_none(file.read()), os.fstat(file.fileno()).st_mtime
        except OSError:
            return None
        data = dig(stored, "data")
        if dig(stored, "format") in (1, FORMAT) and stored.get("checksum") == digest(data):
            return data if stored["format"] == FORMAT else self._upgrade(data, written)
        self._warn(f"{path} is damaged or of an unknown format; it is set aside as {key}{_SUFFIX}.damaged")
        with contextlib.suppress(OSError):
            os.replace(path, f"{path}.damaged")
        return None

    def _write(self, key: str, value: Json) -> None:
        draft = f"{self._folder}/{os.getpid()}.tmp"
        with open(open_private(draft, os.O_TRUNC), "wb") as file:
            file.write(encode({"format": FORMAT, "checksum": digest(value), "data": value}))
        os.replace(draft, self._path(key))
