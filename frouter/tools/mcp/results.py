"""What a server returned for a call, as the text that a model or a reply template reads."""

from typing import Any

from frouter.text import CUT_MARK, Json, clip, dig, dump, utf8
from frouter.tools.tool import MAX_OUTPUT_BYTES, Result

_LONGEST_ERROR = MAX_OUTPUT_BYTES // 8  # JSON's escapes can make it six times longer.


def failure(message: str, *, in_doubt: bool = False) -> Result:
    return Result.failure(clip(message, _LONGEST_ERROR), in_doubt=in_doubt)


def read(result: Json) -> Result:
    content, structured = result.get("content"), result.get("structuredContent")
    text = "\n".join(map(_text, content)) if isinstance(content, list) else ""
    data = "" if structured is None else dump(structured)
    if result.get("isError"):
        return failure(text or data or "the tool failed without saying why")
    only_wraps_text = structured in (text, {"result": text})
    return Result(_cap(data if data and not only_wraps_text else text))


def _text(part: Any) -> str:
    for text in (dig(part, "text"), dig(part, "resource", "text")):
        if isinstance(text, str):
            return text
    about = dig(part, "uri") or dig(part, "resource", "uri") or dig(part, "mimeType") or "not shown"
    return f"[{clip(str(dig(part, 'type')), 20)}: {clip(str(about), 200)}]"


def _cap(text: str) -> str:
    data = utf8(text)
    return (
        text if len(data) <= MAX_OUTPUT_BYTES else data[:MAX_OUTPUT_BYTES].decode(errors="ignore") + CUT_MARK
    )
