"""Writing in a home that a daemon is using, perhaps as another user."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from frouter.cli.output import Failure


def contents(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def appended(content: bytes, rows: Iterable[bytes]) -> bytes:
    is_open = content and not content.endswith(b"\n")
    return content + (b"\n" if is_open else b"") + b"".join(row + b"\n" for row in rows)


def save(path: Path, content: bytes, like: Path) -> None:
    """All or nothing. A file keeps its owner and mode; a new one takes those of `like`."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        model = (path if path.exists() else like).stat()
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir()
            _give(folder, model, 0o700 | model.st_mode | (model.st_mode & 0o044) >> 2)
        with draft.open("xb") as file:
            _give(file.fileno(), model, model.st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise Failure(f"cannot write {path}: {error.strerror}; run this as the home's owner") from None


def _give(file: Path | int, model: os.stat_result, mode: int) -> None:
    if os.geteuid() == 0:  # What is written under sudo must stay readable for the daemon.
        os.chown(file, model.st_uid, model.st_gid)
    os.chmod(file, mode & 0o777)
