"""Embeddings and audio: to the upstream and back, unchanged and unbuffered."""

from frouter.app import App
from frouter.net.transport import TransportError
from frouter.server.delivery import HELD_BYTES, ROUTE_HEADER, Client
from frouter.server.errors import HttpError, upstream_failed

# No others: the owner's key must not open files, batches or fine-tuning to the LAN.
PATHS = ("/embeddings", "/audio/transcriptions", "/audio/translations", "/audio/speech")


def pass_through(app: App, client: Client, path: str) -> int:
    """The status that the client got. Raises `HttpError` or `HungUp`."""
    if not app.upstreams or app.config.fr_completion_check.always_true:
        message = f'{path} needs an upstream. Set "upstream" in {app.config.file.name}, without always_true.'
        raise HttpError(503, "no-upstream", message, {"x-should-retry": "false"})
    length, has_begun = client.body_length(), False
    try:
        with app.upstreams.upload(path, client.body_pieces(), length, client.fields, client.gone) as relayed:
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
