"""How a command reaches the running daemon: a socket that is named after the config file.

It is in Linux's abstract namespace, so it needs no writable folder and ends with the daemon. Such a socket
has no permissions, so the daemon checks who is asking.
"""

import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from frouter.text import Json, digest, encode, parse_or_none

_ANSWER_S = 120.0
_ORDER_S = 2.0
_MAX_BYTES = 64 * 1024


def listen(config_file: Path) -> socket.socket:
    """Raises OSError."""
    return socket.create_server(_address(config_file), family=socket.AF_UNIX)


def obey(connection: socket.socket, carry_out: Callable[[Json], Json]) -> None:
    with connection, suppress(OSError):
        connection.settimeout(_ORDER_S)
        order = parse_or_none(connection.recv(_MAX_BYTES))
        if _peer_user(connection) not in (0, os.geteuid()):
            connection.sendall(encode({"error": "the daemon is another user's; run this as that user"}))
        elif isinstance(order, dict):
            connection.sendall(encode(carry_out(order)))


def tell(config_file: Path, order: Json) -> Json | None:
    """The daemon's answer, or None when none runs on this config."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_S)
        try:
            connection.connect(_address(config_file))
        except OSError:
            return None
        with suppress(OSError), connection.makefile("rb") as answer:
            connection.sendall(encode(order))
            if isinstance(told := parse_or_none(answer.read(_MAX_BYTES)), dict):
                return told
    return {"error": "the daemon gave no answer; see router.log"}


def _address(config_file: Path) -> str:
    return f"\0frouter-{digest(str(config_file.resolve()))}"


def _peer_user(connection: socket.socket) -> int:
    _, user, _ = struct.unpack("3I", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(user)
