"""Who may call. These are decisions on an address and some headers; no socket is involved."""

import hmac
import ipaddress
import socket
from collections.abc import Mapping
from functools import lru_cache

from frouter.apis.errors import HttpError
from frouter.config import ApiKey, Config
from frouter.routing.turn import Caller
from frouter.state.key_file import GeneratedKey
from frouter.text import digest, utf8

_CLIENT_ADDRESS_HEADERS = (
    "x-forwarded-for",
    "x-real-ip",
    "cf-connecting-ip",
    "true-client-ip",
    "x-client-ip",
    "forwarded",
)
FORWARDING_HEADERS = (*_CLIENT_ADDRESS_HEADERS, "x-forwarded-host", "x-forwarded-proto", "via")
_LAN_SUFFIXES = ("", ".local", ".lan", ".home.arpa")
_LONGEST_HOST = 300  # Above any real name. `parse_address` keeps what it is given.

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@lru_cache(maxsize=256)
def parse_address(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class Access:
    def __init__(self, config: Config, generated: GeneratedKey | None) -> None:
        self._config = config
        self.generated = generated
        self._keys = [ApiKey(generated.value, "")] if generated else config.api_keys
        box = socket.gethostname().lower()
        names = {box, *(box.partition(".")[0] + suffix for suffix in _LAN_SUFFIXES)}
        self._hosts = {"localhost", *names, *map(_host_name, config.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in config.cors_origins}

    def admit(self, peer: str, headers: Mapping[str, str]) -> Caller:
        """Raises `HttpError`. `headers` has lower-case names."""
        key = self._valid_key(headers)
        forwarded = any(name in headers for name in FORWARDING_HEADERS)
        address = None if forwarded else parse_address(peer)
        is_owner = address is not None and address.is_loopback
        if key is None:
            self._refuse_web_pages(headers)
            is_trusted = is_owner or (
                address and any(address in net for net in self._config.trusted_networks)
            )
            if self._config.api_keys or not is_trusted:
                raise self._key_needed()
        if key and self._config.api_keys:
            return Caller(f"key {digest(key.key)}", name=key.name, tools=key.tools)
        if not forwarded:
            return Caller(peer, is_owner)
        # Everyone shares the generated key, so behind a proxy only its word tells them apart.
        hops = next((headers[name] for name in _CLIENT_ADDRESS_HEADERS if name in headers), "")
        last_hop = hops.rpartition(",")[2].strip()[:64]
        return Caller(f"{peer} for {last_hop or 'someone'}", is_owner)

    def cors_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        origin = headers.get("origin", "")
        if origin.lower() not in self._origins:
            return {}
        return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "*", "Vary": "Origin"}

    def _valid_key(self, headers: Mapping[str, str]) -> ApiKey | None:
        scheme, _, given = headers.get("authorization", "").strip().partition(" ")
        offered = utf8(given.strip() if scheme.lower() == "bearer" else "")
        matches = [entry for entry in self._keys if hmac.compare_digest(utf8(entry.key), offered)]
        return matches[0] if matches else None

    def _refuse_web_pages(self, headers: Mapping[str, str]) -> None:
        """A page can reach us under its own name (DNS rebinding), or post blindly from its own origin."""
        host = _host_name(headers.get("host", "localhost"))
        if host not in self._hosts and parse_address(host) is None:
            raise HttpError(
                403, "foreign-host", "This Host is not allowed. Add it to allowed_hosts, or send an API key."
            )
        if "origin" in headers and not self.cors_headers(headers):
            raise foreign_origin()

    def _key_needed(self) -> HttpError:
        where = f"It is on the box, in {self.generated.place}" if self.generated else "Use one of api_keys"
        message = f'A valid API key is needed, as "Authorization: Bearer KEY". {where}.'
        return HttpError(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})


def foreign_origin() -> HttpError:
    return HttpError(403, "foreign-origin", "This Origin is not allowed. Add it to cors_origins.")


def _host_name(host: str) -> str:
    host = host.strip().lower()[:_LONGEST_HOST]
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].rstrip(".")
