"""The file builtins. This runs as a program of its own, on the standard library alone.

A thread stuck in a regular expression or on a dead mount cannot be stopped; a process can.
It reads {"tool", "arguments", "roots", "hidden"} on stdin and prints the result.
"""

import fnmatch
import itertools
import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator

MAX_ITEMS = 200
MAX_LINE_CHARS = 1000
MAX_TEXT_CHARS = 8000

Output = dict[str, object]


class Refused(Exception):
    pass


class Files:
    def __init__(self, roots: list[str], hidden: list[str]) -> None:
        self._roots = [os.path.realpath(root) for root in roots]
        self._hidden = [os.path.realpath(path) for path in hidden]
        self._hidden_files = {_identity(path) for path in hidden if os.path.isfile(path)}

    def ls(self, path: str = ".") -> Output:
        real = self._resolve(path)
        if not os.path.isdir(real):
            return {"entries": [os.path.basename(real)]}
        children = self._children(real)
        return _capped("entries", (os.path.basename(c) + ("/" if os.path.isdir(c) else "") for c in children))

    def cat(self, path: str, max_lines: int = MAX_ITEMS) -> Output:
        text = ""
        for number, line in enumerate(self._lines(self._resolve(path), MAX_TEXT_CHARS)):
            if number == max_lines or len(text) >= MAX_TEXT_CHARS:
                return {"content": text, "cut": True}
            text += line
        return {"content": text}

    def find(self, path: str = ".", name_pattern: str = "*", max_depth: int = 10) -> Output:
        paths = self._walk(self._resolve(path), max_depth)
        named = (p for p in paths if fnmatch.fnmatch(os.path.basename(p).lower(), name_pattern.lower()))
        return _capped("matches", map(self._shown, named))

    def grep(
        self, pattern: str, path: str = ".", recursive: bool = True, ignore_case: bool = False
    ) -> Output:
        try:
            expression = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
        except (re.error, OverflowError, RecursionError) as error:
            raise Refused(f"The pattern is not a regular expression: {error}") from None
        real = self._resolve(path)
        if not os.path.isdir(real):
            return _capped("matches", self._search(real, expression))
        paths = self._walk(real, 100 if recursive else 1)
        return _capped("matches", (hit for p in paths for hit in self._search_if_text(p, expression)))

    def _search(self, path: str, expression: re.Pattern[str]) -> Iterator[str]:
        number = 1
        for line in self._lines(path, 2**20):
            if expression.search(line):
                yield f"{self._shown(path)}:{number}:{line.rstrip()[:MAX_LINE_CHARS]}"
            number += line.endswith("\n")

    def _search_if_text(self, path: str, expression: re.Pattern[str]) -> Iterator[str]:
        try:
            yield from self._search(path, expression)
        except (Refused, OSError):
            return

    def _resolve(self, path: str) -> str:
        """A relative path starts at the first root that has it."""
        candidates = [os.path.realpath(os.path.join(root, path)) for root in self._roots]
        allowed = [candidate for candidate in candidates if self._allows(candidate)]
        if not allowed:
            raise Refused(f"{path} is outside the folders that may be read.")
        for candidate in allowed:
            # Before Python 3.13, `realpath` leaves the links after a loop unresolved.
            if os.path.exists(candidate) and os.path.realpath(candidate) == candidate:
                return candidate
        raise Refused(f"{path} does not exist.")

    def _allows(self, real: str) -> bool:
        # /proc holds the daemon's environment and memory.
        if not _within(real, self._roots) or _within(real, self._hidden) or re.match(r"/proc/\d", real):
            return False
        return not (os.path.isfile(real) and _identity(real) in self._hidden_files)  # By a hard link.

    def _children(self, folder: str) -> list[str]:
        paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
        return [path for path in paths if os.path.exists(path) and self._allows(os.path.realpath(path))]

    def _walk(self, folder: str, depth: int) -> Iterator[str]:
        for path in self._children(folder) if depth > 0 else ():
            yield path
            if os.path.isdir(path) and not os.path.islink(path) and os.access(path, os.R_OK | os.X_OK):
                yield from self._walk(path, depth - 1)

    def _lines(self, path: str, longest: int) -> Iterator[str]:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Merely opening a device can set it off.
            raise Refused(f"{self._shown(path)} is not a regular file.")
        descriptor = os.open(os.path.realpath(path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        with open(descriptor, encoding="utf-8-sig", errors="replace") as file:
            while line := file.readline(longest):
                if "\0" in line:
                    raise Refused(f"{self._shown(path)} is not UTF-8 text.")
                yield line

    def _shown(self, path: str) -> str:
        return os.path.relpath(path, self._roots[0]) if _within(path, self._roots[:1]) else path


def _within(path: str, folders: list[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _capped(name: str, items: Iterable[str]) -> Output:
    first = list(itertools.islice(items, MAX_ITEMS + 1))
    return {name: first} if len(first) <= MAX_ITEMS else {name: first[:MAX_ITEMS], "cut": True}


def main() -> None:
    job = json.load(sys.stdin.buffer)
    try:
        output = getattr(Files(job["roots"], job["hidden"]), job["tool"])(**job["arguments"])
    except (Refused, ValueError) as error:
        output = {"error": str(error)}
    except OSError as error:
        output = {"error": error.strerror}
    sys.stdout.buffer.write(json.dumps(output, ensure_ascii=False).encode("utf-8", "backslashreplace"))


if __name__ == "__main__":
    main()
