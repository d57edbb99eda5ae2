"""The URLs."""

import math
import re
import time
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Protocol
from urllib.parse import parse_qsl, unquote

from frouter.models.request import BadRequest, ChatRequest
from frouter.net.watch import HungUp
from frouter.routing.turn import UPSTREAM_MODEL, read_turn
from frouter.server.access import Caller, foreign_origin
from frouter.server.chat import HUNG_UP, Chat, Client
from frouter.server.errors import HttpError, bad_request
from frouter.server.replies import JSON_TYPE, ROUTER_MODEL
from frouter.server.service import Service
from frouter.state.logs import RequestRecord
from frouter.text import Json, encode

_CHAT = "/chat/completions"
_SCHEME_AND_HOST = re.compile(r"^https?://[^/]*")
_MODELS = (ROUTER_MODEL, UPSTREAM_MODEL)
_DEFAULT_HISTORY = 50


class Request(Client, Protocol):
    command: str
    path: str
    fields: dict[str, str]
    """The headers, by lower-case name."""
    extra_headers: dict[str, str]
    """Added to whatever response follows."""

    def read_body(self) -> bytes: ...


def dispatch(service: Service, request: Request) -> None:
    started = time.monotonic()
    path, _, query = _SCHEME_AND_HOST.sub("", request.path).partition("?")
    path = path.replace("//", "/").rstrip("/").removeprefix("/v1")  # A base URL may lack it, or end in /.
    request.extra_headers = service.access.cors_headers(request.fields)

    def log_unanswered(why: str, status: int) -> None:
        if path == _CHAT and request.command != "OPTIONS":
            ms = (time.monotonic() - started) * 1000
            service.report(RequestRecord(request.address, "refused", why, (), (), 0, ms, status))

    try:
        if request.command == "OPTIONS":
            return _preflight(request)
        if path in ("/health", "/ready"):
            return _probe(service, request, path)
        caller = service.access.admit(request.address, request.fields)
        if path == _CHAT:
            return _chat(service, request, caller, started)
        return _look_up(service, request, caller, path, query)
    except HttpError as error:
        log_unanswered(error.code, error.status)
        return refuse(request, error)
    except HungUp:
        log_unanswered("hung-up", HUNG_UP)
        raise
    except Exception:
        log_unanswered("internal-error", 500)
        raise


def refuse(client: Client, error: HttpError) -> None:
    _send(client, error.status, {"Content-Type": JSON_TYPE, **error.headers}, error.body)


def _chat(service: Service, request: Request, caller: Caller, started: float) -> None:
    _require(request, "POST")
    try:
        chat = ChatRequest(request.read_body())
    except BadRequest as error:
        raise bad_request(str(error)) from None
    turn = read_turn(chat, request.fields, caller.name, service.config.bypass_patterns)
    Chat(service, request, request.fields).answer(turn, started)


def _probe(service: Service, request: Request, path: str) -> None:
    _require(request, "GET", "HEAD")
    kit = service.router.kit
    if path == "/health":
        _send_json(request, {"status": "ok", "tools_loaded": len(kit.tools)})
    elif kit.model is None or kit.model.health.is_ready:
        _send_json(request, {"status": "ready"})
    else:
        _send_json(request, {"status": "waiting for the routing model"}, 503)


def _look_up(service: Service, request: Request, caller: Caller, path: str, query: str) -> None:
    folder, _, name = path.rpartition("/")
    if path not in ("/models", "/metrics", "/tool_history") and folder != "/models":
        raise HttpError(404, "not-found", f"There is no such URL. Chat requests go to /v1{_CHAT}.")
    _require(request, "GET", "HEAD")
    if path == "/metrics":
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        _send(request, 200, headers, service.shared.metrics.render().encode())
    elif path == "/tool_history":
        given = dict(parse_qsl(query))
        since, limit = _read_since(given.get("since")), _read_limit(given.get("limit"))
        entries = service.shared.ledger.history.read(None if caller.is_owner else caller.name, since, limit)
        _send(
            request, 200, {"Content-Type": JSON_TYPE}, service.keys.redact_bytes(encode({"entries": entries}))
        )
    elif path == "/models":
        _send_json(request, {"object": "list", "data": [_model(name) for name in _MODELS]})
    elif unquote(name) in _MODELS:
        _send_json(request, _model(unquote(name)))
    else:
        raise HttpError(404, "model_not_found", f"The models are {' and '.join(_MODELS)}.")


def _preflight(request: Request) -> None:
    if not request.extra_headers:
        raise foreign_origin()
    asked = re.findall(r"[\w-]+", request.fields.get("access-control-request-headers", ""), re.ASCII)
    allowed = {"Methods": "GET, POST", "Headers": ",".join(asked), "Private-Network": "true"}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    _send(request, 204, {**headers, "Access-Control-Max-Age": "600"}, b"")


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "frouter"}


def _read_since(text: str | None) -> float:
    if text is None:
        return -math.inf
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    try:
        # An unescaped plus arrives as a space.
        moment = datetime.fromisoformat(
            re.sub(r"Z$", "+00:00", re.sub(r"(?<=:\d\d) |(?<=\d{3}) ", "+", text))
        )
        return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
    except ValueError:
        raise bad_request("since must be a time such as 2027-01-02T09:15:00Z, or Unix seconds.") from None


def _read_limit(text: str | None) -> int:
    if text is not None and not re.fullmatch(r"[0-9]{1,9}", text):
        raise bad_request("limit must be a whole number.")
    return _DEFAULT_HISTORY if text is None else int(text)


def _require(request: Request, *methods: str) -> None:
    if request.command not in methods:
        raise HttpError(405, "wrong-method", f"Use {methods[0]} here.", {"Allow": ", ".join(methods)})


def _send_json(client: Client, value: Json, status: int = 200) -> None:
    _send(client, status, {"Content-Type": JSON_TYPE}, encode(value))


def _send(client: Client, status: int, headers: Mapping[str, str], body: bytes) -> None:
    client.start(status, headers, len(body))
    client.write(body)
    client.end()
