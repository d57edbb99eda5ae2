"""Turning JSON into named tuples, strictly.

Each field is declared as `Annotated[type, reader]`. A reader takes the JSON value and its key,
and returns the field's value or raises `Invalid`.
"""

import ipaddress
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_type_hints
from urllib.parse import unquote, urlsplit

from frouter.text import HTTP_TOKEN, Json

T = TypeVar("T")
Reader = Callable[[Any, str], T]

_HOST = r"[\w.-]+|\[[0-9A-Fa-f:.]+(%[\w.-]+)?\]"
_URL = re.compile(rf"(?=[!-~]+$)https?://([^/?#\\]*@)?({_HOST})(:\d*)?([/?#].*)?")


class Invalid(ValueError):
    """Never quotes the value, which may be a key."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key!r} {problem}" if key else f"the content {problem}")


def block(kind: type[T]) -> Reader[T]:
    hints = get_type_hints(kind, include_extras=True)
    readers = {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}

    def read(value: Any, key: str) -> T:
        prefix = f"{key}." if key else ""
        members = without_comments(json_object(value, key))
        for name in members:
            if name not in readers:
                meant = closest(name, readers)
                remedy = f"did you mean {meant!r}?" if meant else f"the keys are {', '.join(readers)}"
                raise Invalid(prefix + name, f"is not a known key; {remedy}")
        for name in readers:
            if name not in members and name not in vars(kind)["_field_defaults"]:
                raise Invalid(prefix + name, "is missing; add it")
        return kind(**{name: readers[name](member, prefix + name) for name, member in members.items()})

    return read


def closest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    import difflib  # It takes 0.2 MB, and only a slip needs it.

    return next(iter(difflib.get_close_matches(word, known, 1, likeness)), None)


def without_comments(members: Json) -> Json:
    return {name: value for name, value in members.items() if not name.startswith("_")}


def _of_type(kind: type[T], wanted: str) -> Reader[T]:
    def read(value: Any, key: str) -> T:
        if not isinstance(value, kind):
            raise Invalid(key, f"must be {wanted}")
        return value

    return read


json_object: Reader[Json] = _of_type(dict, "an object, in { }")
json_list: Reader[list[Any]] = _of_type(list, "a list, in [ ]")
string = _of_type(str, "a string, in double quotes")
boolean = _of_type(bool, "true or false, without quotes")


def optional(read: Reader[T]) -> Reader[T | None]:
    return lambda value, key: None if value is None else read(value, key)


def list_of(read: Reader[T]) -> Reader[tuple[T, ...]]:
    return lambda value, key: tuple(read(item, f"{key}[{n}]") for n, item in enumerate(json_list(value, key)))


def mapping_of(read: Reader[T]) -> Reader[dict[str, T]]:
    return lambda value, key: {
        name: read(item, f"{key}.{name}") for name, item in without_comments(json_object(value, key)).items()
    }


def matching(pattern: str, wanted: str) -> Reader[str]:
    def read(value: Any, key: str) -> str:
        trimmed = string(value, key).strip()
        if not re.fullmatch(pattern, trimmed):
            raise Invalid(key, f"must be {wanted}")
        return trimmed

    return read


words = matching(r"[^\0\ud800-\udfff]+", "text that is not empty")
header_value = matching(r"[ -~]*", "one line of plain ASCII")


def _within(least: float, most: float, kinds: tuple[type, ...], wanted: str) -> Reader[Any]:
    def read(value: Any, key: str) -> Any:
        if type(value) not in kinds or not least <= value <= most:
            raise Invalid(key, f"must be {wanted} from {least} to {most}, without quotes")
        return kinds[0](value)

    return read


whole_number = partial(_within, kinds=(int,), wanted="a whole number")
number = partial(_within, kinds=(float, int), wanted="a number")
seconds = number(0.001, 86_400)


def path(value: Any, key: str) -> Path:
    try:
        return Path(words(value, key)).expanduser()
    except RuntimeError:
        raise Invalid(key, "starts with ~, but that home folder is unknown; write the whole path") from None


def http_url(value: Any, key: str) -> str:
    address = string(value, key).strip()
    with suppress(ValueError):
        parts = urlsplit(address)
        unquote(parts.netloc).encode("latin-1")  # As requests does with a user and password.
        if _URL.fullmatch(address) and (parts.hostname or "").encode("idna") and parts.port != 0:
            return address
    raise Invalid(key, "must be a URL such as http://127.0.0.1:8080/v1")


def network(value: Any, key: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    address = words(value, key)
    try:
        return ipaddress.ip_network(address, strict=False)
    except ValueError:
        raise Invalid(key, "must be an address or a network such as 192.168.1.0/24") from None


def http_headers(value: Any, key: str) -> dict[str, str | None]:
    headers = mapping_of(optional(header_value))(value, key)
    for name in headers:
        if not re.fullmatch(HTTP_TOKEN, name):
            raise Invalid(f"{key}.{name}", "is not a header name; use letters, digits and hyphens")
    return headers
