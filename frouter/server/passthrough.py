"""Embeddings and audio: to the upstream and back, unchanged and unbuffered."""

from frouter.apis.body import read_body
from frouter.apis.errors import HttpError, upstream_failed
from frouter.app import App
from frouter.net.transport import TransportError
from frouter.server.connection import Connection
from frouter.server.delivery import HELD_BYTES, ROUTE_HEADER
from frouter.text import encode

# No others: the owner's key must not open files, batches or fine-tuning to the LAN.
_OF_TEXT = ("/embeddings", "/audio/speech")
PATHS = (*_OF_TEXT, "/audio/transcriptions", "/audio/translations")


def pass_through(app: App, client: Connection, path: str) -> int:
    """The status that the client got. Raises `HttpError` or `HungUp`."""
    if not app.upstreams or app.config.fr_completion_check.always_true:
        message = f'{path} needs an upstream. Set "upstream" in {app.config.file.name}, without always_true.'
        raise HttpError(503, "no-upstream", message, {"x-should-retry": "false"})
    sent, length, has_begun = client.body_pieces(), client.body_length(), False
    if app.past.private and path in _OF_TEXT:
        blanked = _without_private(app, client)
        sent, length = iter([blanked]), len(blanked)
    try:
        with app.upstreams.upload(path, sent, length, client.fields, client.gone) as relayed:
            pieces, length = relayed.arrivals(), relayed.length
            if relayed.status != 200:  # It may quote our key.
                body = app.keys.redact_bytes(relayed.read(HELD_BYTES, client.claim.hold_answer))
                pieces, length = iter([body]), len(body)
            client.start(relayed.status, {**relayed.headers, ROUTE_HEADER: "upstream"}, length)
            has_begun = True
            for piece in pieces:
                client.write(piece)
            client.end()
    except TransportError as error:
        app.logs.warn(f"the upstream failed: {error}")
        if not has_begun:
            raise upstream_failed(str(error), error.timed_out) from None
        client.abort()
    return relayed.status


def _without_private(app: App, client: Connection) -> bytes:
    """A voice client has each reply spoken, a private one too."""
    body = read_body(client.read_body(), client.claim.resize)
    blank, given = app.past.private.blank, body.get("input")
    if isinstance(given, list):
        body["input"] = [blank(text) if isinstance(text, str) else text for text in given]
    elif isinstance(given, str):
        body["input"] = blank(given)
    return encode(body)
