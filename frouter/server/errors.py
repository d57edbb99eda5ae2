"""Refusals, in OpenAI's shape."""

from collections.abc import Mapping

from frouter.text import Json, encode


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


def stopping() -> HttpError:
    return HttpError(
        503, "stopping", "frouter is stopping. It may be back in a moment.", {"Retry-After": "5"}
    )
