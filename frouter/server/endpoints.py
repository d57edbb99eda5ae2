"""The URLs."""

import math
import re
import time
from datetime import datetime, timezone
from urllib.parse import parse_qsl, unquote

from frouter.apis.body import LARGE_BYTES, read_body
from frouter.apis.chat import ChatRequest
from frouter.apis.errors import HttpError, bad_request
from frouter.apis.request import JSON_TYPE, ROUTER_MODEL, UPSTREAM_MODEL
from frouter.apis.responses import ResponsesRequest
from frouter.app import App
from frouter.net.watch import HungUp
from frouter.routing.turn import Caller
from frouter.server import passthrough
from frouter.server.access import Access, foreign_origin
from frouter.server.budget import ROUTING_COST
from frouter.server.connection import Connection
from frouter.server.delivery import HUNG_UP, Delivery
from frouter.server.metrics import Metrics
from frouter.state.logs import RequestRecord
from frouter.text import Json, encode

_APIS = (ChatRequest.dialect.path, ResponsesRequest.dialect.path)
_SCHEME_AND_HOST = re.compile(r"^https?://[^/]*")
_DEFAULT_HISTORY = 50


class Endpoints:
    """Those of one `App`. After a reload they finish the requests that they have begun."""

    def __init__(self, app: App, access: Access, metrics: Metrics) -> None:
        self.app = app
        self.access = access
        self._metrics = metrics
        self._models = list(dict.fromkeys([ROUTER_MODEL, UPSTREAM_MODEL, *app.config.upstream_models]))

    def dispatch(self, client: Connection) -> None:
        started = time.monotonic()
        path, _, query = _SCHEME_AND_HOST.sub("", client.path).partition("?")
        path = path.replace("//", "/").rstrip("/").removeprefix("/v1")  # A base URL may lack it, or end in /.
        client.extra_headers = self.access.cors_headers(client.fields)

        caller = Caller("")

        def log(route: str, why: str, status: int) -> None:
            if (path in _APIS or path in passthrough.PATHS) and client.command != "OPTIONS":
                ms = (time.monotonic() - started) * 1000
                record = RequestRecord(client.address, route, why, (), (), 0, ms, status, caller.name)
                self.app.logs.request(record)
                self._metrics.count(record)

        try:
            if client.command == "OPTIONS":
                return _preflight(client)
            if path in ("/health", "/ready"):
                return self._probe(client, path)
            caller = self.access.admit(client.address, client.fields)
            if path in _APIS:
                return self._converse(client, caller, path, started)
            if path in passthrough.PATHS:
                _require(client, "POST")
                return log("upstream", path.split("/")[1], passthrough.pass_through(self.app, client, path))
            return self._look_up(client, caller, path, query)
        except HttpError as error:
            log("upstream" if error.code == "upstream-failed" else "refused", error.code, error.status)
            if error.status == 400 and client.claim.is_metered:
                client.abort()  # The thread would keep the stack that deep nesting has touched.
            return client.refuse(error)
        except HungUp:
            log("refused", "hung-up", HUNG_UP)
            raise
        except Exception:
            log("refused", "internal-error", 500)
            raise

    def _converse(self, client: Connection, caller: Caller, path: str, started: float) -> None:
        _require(client, "POST")
        is_large = len(raw := client.read_body()) > LARGE_BYTES
        body = read_body(raw, client.claim.resize)
        request = (
            ChatRequest(body)
            if path == ChatRequest.dialect.path
            else ResponsesRequest(body, self.app.lasting.chains, caller.id, client.claim.grow)
        )
        request.is_large = is_large
        turn = request.turn(client.fields, caller, self.app.config.bypass_patterns)
        routing_cost = 0 if turn.skip else ROUTING_COST * len(turn.text)
        client.claim.grow(routing_cost)
        with self.app.router.route(turn, client.gone) as exchange:
            client.claim.grow(-routing_cost)
            delivery = Delivery(self.app, client, request, turn, exchange)
            delivery.carry_out()
        self._metrics.count(delivery.log(started))

    def _probe(self, client: Connection, path: str) -> None:
        _require(client, "GET", "HEAD")
        if path == "/health":
            client.send_json({"status": "ok", "tools_loaded": len(self.app.router.tools)})
        elif not self.app.lasting.school.is_ready.is_set():
            client.send_json({"status": "learning the examples"}, 503)
        elif self.app.model is None or self.app.model.health.is_ready:
            client.send_json({"status": "ready"})
        else:
            client.send_json({"status": "waiting for the routing model"}, 503)

    def _look_up(self, client: Connection, caller: Caller, path: str, query: str) -> None:
        name = path.removeprefix("/models/")
        if path not in ("/models", "/metrics", "/tool_history") and name == path:
            raise HttpError(
                404, "not-found", "There is no such URL. Chat requests go to /v1/chat/completions."
            )
        _require(client, "GET", "HEAD")
        if path == "/metrics":
            headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            client.send(200, headers, self._metrics.render().encode())
        elif path == "/tool_history":
            given = dict(parse_qsl(query))
            since, limit = _read_since(given.get("since")), _read_limit(given.get("limit"))
            entries = self.app.past.history.read(None if caller.is_owner else caller.id, since)
            client.start(200, {"Content-Type": JSON_TYPE}, None)
            client.write(b'{"entries":[')
            for number, entry in zip(range(limit), entries, strict=False):  # Together they can be megabytes.
                client.write(b"," * bool(number) + self.app.keys.redact_bytes(encode(entry)))
            client.write(b"]}")
            client.end()
        elif path == "/models":
            client.send_json({"object": "list", "data": [_model(name) for name in self._models]})
        elif unquote(name) in self._models:
            client.send_json(_model(unquote(name)))
        else:
            raise HttpError(404, "model_not_found", f"The models are {', '.join(self._models)}.")


def _preflight(client: Connection) -> None:
    if not client.extra_headers:
        raise foreign_origin()
    asked = re.findall(r"[\w-]+", client.fields.get("access-control-request-headers", ""), re.ASCII)
    allowed = {"Methods": "GET, POST", "Headers": ",".join(asked), "Private-Network": "true"}
    headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
    client.send(204, {**headers, "Access-Control-Max-Age": "600"}, b"")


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


def _require(client: Connection, *methods: str) -> None:
    if client.command not in methods:
        raise HttpError(405, "wrong-method", f"Use {methods[0]} here.", {"Allow": ", ".join(methods)})
