"""A request's JSON body, within limits."""

from typing import Any

from frouter.text import Json, parse

MAX_DEPTH = 64
MAX_MARKS = 500_000  # Commas and opening brackets. Each can cost 100 bytes once it is parsed.


class BadRequest(Exception):
    pass


def read_body(raw: bytes) -> Json:
    if len(raw) > MAX_MARKS and sum(map(raw.count, b",[{")) > MAX_MARKS:
        raise BadRequest(f"The body has over {MAX_MARKS} commas and brackets. Send less at once.")
    try:
        body = parse(raw.decode("utf-8-sig"))
    except ValueError as error:
        raise BadRequest(f"The body is not valid JSON ({error}). Send one JSON object in UTF-8.") from None
    if not isinstance(body, dict):
        raise BadRequest("The body is not valid JSON for this URL. Send one JSON object.")
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):  # Or one that could just be parsed might be too deep to write again.
        inner = (value.values() if type(value) is dict else value for value in level)
        if not (level := [item for items in inner for item in items if type(item) in (dict, list)]):
            return body
    raise BadRequest(f"The JSON is nested deeper than {MAX_DEPTH} levels. Flatten it.")
