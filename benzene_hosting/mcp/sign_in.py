"""Tells a client where to get a token: protected resource metadata (RFC 9728), and challenges that name it."""

import re
from typing import Any, Final
from urllib.parse import quote

from pydantic_core import to_json

from benzene import Context, Headers, Result
from benzene_hosting.host import Host
from benzene_hosting.http import Http, HttpRoute
from benzene_hosting.http.asgi import (
    MOUNTS,
    AsgiScope,
    RawHeaders,
    Receive,
    Refusal,
    Send,
    encode_headers,
    respond,
)
from benzene_hosting.http.context import request_headers
from benzene_hosting.mcp.settings import McpSettings
from benzene_hosting.parts import CallerCheck

_WELL_KNOWN: Final = "/.well-known/oauth-protected-resource"
_BEARER: Final = re.compile(r'Bearer realm="(?:[^"\\]|\\.)*"')


class SignIn:
    def __init__(self, mount: McpSettings, http: Http) -> None:
        self._mount = mount
        self._path = "/" + mount.path.lstrip("/")
        self._metadata_path = _WELL_KNOWN + self._path.rstrip("/")
        self._is_served = False
        http.add_app(["GET"], self._metadata_path, self._serve, when=self._should_serve)

    def _should_serve(self, host: Host) -> bool:
        """The application's own route for the metadata takes precedence."""
        self._callers: CallerCheck | None = host.singleton(CallerCheck | None)
        self._is_served = self._mount.resource_metadata and bool(self._callers and self._callers.issuers())
        paths = (each.path for each in host.endpoints if isinstance(each, HttpRoute))
        return self._is_served and self._metadata_path not in paths

    def challenge(self, refused: Context) -> RawHeaders:
        """The headers of a refusal, with the metadata's address in its bearer challenge."""
        headers = Headers.of(refused.response_headers)
        if self._is_served and "www-authenticate" in headers:
            address = self._address(refused.raw, self._metadata_path)
            headers["www-authenticate"] = _BEARER.sub(
                lambda found: f'{found[0]}, resource_metadata="{address}"', headers["www-authenticate"]
            )
        return encode_headers(headers)

    async def _serve(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        mount = self._mount
        if not (issuers := self._callers and self._callers.issuers((*scope[MOUNTS], mount))):
            raise Refusal(404, Result.not_found("No issuer signs tokens for these tools."))
        document: dict[str, Any] = {
            "resource": self._address(scope, self._path),
            "authorization_servers": issuers,
            "bearer_methods_supported": ["header"],
        }
        if mount.scopes:
            document["scopes_supported"] = mount.scopes
        headers = [
            (b"content-type", b"application/json"),
            # The document repeats the request's `host`, which a caller could use to poison a cache.
            (b"cache-control", b"no-store"),
        ]
        await respond(scope, send, 200, headers, to_json(document))

    def _address(self, scope: AsgiScope, path: str) -> str:
        """As the client knows it, since it compares `resource` with the address that it called."""
        if not (base := self._mount.public_url):
            headers = request_headers(scope)
            secure = "https" in (scope.get("scheme"), headers.get("x-forwarded-proto", "")[:5])
            host = quote(headers.get("host", "localhost"), safe=":[]")
            base = f"{'https' if secure else 'http'}://{host}{scope.get('root_path', '')}"
        return quote(base.rstrip("/") + path, safe="%/:[]@!$&'()*+;=")
