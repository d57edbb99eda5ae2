"""What the routing model and the upstream have in common: where to post, and how failures read."""

import ipaddress
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from frouter.config import Model
from frouter.net.transport import Transport
from frouter.text import as_text, dig

_PATH = "/chat/completions"
_LAN_SUFFIXES = (".local", ".lan", ".home.arpa", ".internal")


def url_of(model: Model, path: str) -> str:
    base = urlsplit(model.base_url)
    return base._replace(path=base.path.rstrip("/").removesuffix(_PATH) + path).geturl()


def connect(model: Model) -> Transport:
    key = {"Authorization": f"Bearer {model.api_key}"} if model.api_key else {}
    return Transport(url_of(model, _PATH), {**key, **model.headers})


def is_far(model: Model, upstreams: Iterable[Model]) -> bool:
    """Whether its server is an upstream's, or may be outside the LAN. No name is looked up."""
    url = urlsplit(model.base_url)
    if any(url.netloc == urlsplit(upstream.base_url).netloc for upstream in upstreams):
        return True
    host = url.hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_LAN_SUFFIXES)


def complaint_in(body: Any) -> str | None:
    """The message of an error body or event, in the shapes that providers use. Some come with status 200."""
    body = body[0] if isinstance(body, list) and body else body
    error = dig(body, "error") or (body if "error" in (dig(body, "object"), dig(body, "type")) else None)
    if not error:
        return None
    return as_text(dig(error, "metadata", "raw") or dig(error, "message") or error)  # OpenRouter's is raw.
