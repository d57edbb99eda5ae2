"""Refusals, in OpenAI's shape."""

from collections.abc import Mapping

from frouter.text import Json, clip, encode

_CAUSE_CHARS = 500


class HttpError(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = dict(headers or {})

    @property
    def described(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"message": str(self), "type": kind, "param": None, "code": self.code}

    @property
    def body(self) -> bytes:
        return encode({"error": self.described})


def bad_request(message: str) -> HttpError:
    return HttpError(400, "bad-request", message)


def busy(cause: str) -> HttpError:
    return HttpError(503, "busy", f"{cause} Try again in a moment.", {"Retry-After": "1"})


def upstream_failed(cause: str, timed_out: bool = False) -> HttpError:
    remedy = "Try again, or run `frouterd check` on the box."
    message = f"The upstream model failed ({clip(cause, _CAUSE_CHARS)}). {remedy}"
    return HttpError(504 if timed_out else 502, "upstream-failed", message)


def upstream_lacks(path: str, status: int, cause: str) -> HttpError:
    message = f"The upstream does not seem to have {path} ({clip(cause, _CAUSE_CHARS)})."
    return HttpError(status, "upstream-failed", f"{message} Use Chat Completions.")


def stopping() -> HttpError:
    return HttpError(
        503, "stopping", "frouter is stopping. It may be back in a moment.", {"Retry-After": "5"}
    )
