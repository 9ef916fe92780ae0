"""Decides who may use the console."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from benzene import Result, Topic
from benzene.context import current_context
from benzene.dispatch.invoker import NO_RESULT
from benzene_hosting.console.key import ConsoleKey
from benzene_hosting.console.settings import ConsoleSettings
from benzene_hosting.host import Host
from benzene_hosting.http import Http, HttpContext
from benzene_hosting.http.asgi import AsgiScope, Refusal, encode_headers, never_sends
from benzene_hosting.http.statuses import STANDARD
from benzene_hosting.parts import PRINCIPAL, CallerCheck
from benzene_hosting.parts.access import Requirement

#: Headers that show a request from loopback to be passed on for someone else.
_OF_PROXIES = (
    b"forwarded",
    b"via",
    b"x-forwarded-for",
    b"x-forwarded-host",
    b"x-forwarded-proto",
    b"x-real-ip",
)


def is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Access:
    def __init__(self, settings: ConsoleSettings, host: Host, http: Http, key: ConsoleKey | None) -> None:
        self._settings, self._host, self._http, self._key = settings, host, http, key
        self._names = {_name_in(each.rpartition("://")[2]) for each in settings.hosts}

    async def admit(self, scope: AsgiScope) -> str:
        """Say who visits, or raise `Refusal`."""
        headers: dict[bytes, bytes] = dict(scope["headers"])
        authority, section = headers.get(b"host", b"").decode("latin-1").lower(), self._settings.section
        # A stranger's site can have its own name lead to this machine, and would then pass for the same origin.
        if not (
            is_loopback(name := _name_in(authority)) or (name and self._settings.role and name in self._names)
        ):
            raise _forbidden(f"The console is not served by this name. It needs {section}:role and hosts.")
        if not _is_from_own_page(scope["method"], headers, authority):
            raise _forbidden("The console serves only its own pages.")
        if self._settings.role:
            return await self._caller(scope)
        if not is_loopback((scope.get("client") or [""])[0]) or any(map(headers.__contains__, _OF_PROXIES)):
            raise _forbidden(f"The console serves only this machine. For others, set {section}:role.")
        if self._key and not self._key.is_in(scope):
            raise _forbidden("Open the console by the link that the service logged when it started.")
        return "this machine"

    def cookies_for(self, scope: AsgiScope) -> list[tuple[bytes, bytes]]:
        """The headers that keep an admitted visitor signed in, below the path of this request."""
        if not self._key:
            return []
        # A browser sees the root path only if it comes through the proxy, and only some servers put it in `path`.
        root = scope.get("root_path", "").rstrip("/")
        path = scope["path"].removeprefix(root) if scope["path"].startswith(f"{root}/") else scope["path"]
        return [(b"set-cookie", self._key.cookie(each)) for each in dict.fromkeys((path, root + path))]

    async def _caller(self, scope: AsgiScope) -> str:
        context = HttpContext(Topic(""), None, scope, self._settings.path, never_sends)
        context.invoker, token = self._http.service.invoker, current_context.set(context)
        try:
            async with context.invoker.scope_outside_pipeline(context):
                role = Requirement.of(None, self._settings.role, None)
                if not await self._host.singleton(CallerCheck).admits(context, [role]):
                    refusal = context.result or NO_RESULT
                    raise Refusal(
                        STANDARD.to_code(refusal), refusal, *encode_headers(context.response_headers)
                    )
        finally:
            current_context.reset(token)
        if (principal := context.items[PRINCIPAL]).is_service:  # A trusted mount gives one to every stranger.
            raise _forbidden("The console needs a caller with credentials.")
        return str(principal.id)


def _is_from_own_page(method: str, headers: Mapping[bytes, bytes], authority: str) -> bool:
    """Ignores the origins that `Http` allows. A link from another site may be followed: that site sees nothing."""
    if (origin := headers.get(b"origin")) is None:
        # A page that another site embeds would still run, and listing a broker's dead letters hides them for a while.
        is_foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        return method != "POST" and not (is_foreign and headers.get(b"sec-fetch-dest") != b"document")
    if site := headers.get(b"sec-fetch-site"):  # It holds whatever a proxy does to `Host`.
        return site == b"same-origin"
    return origin.decode("latin-1").lower().partition("://")[2] == authority


def _name_in(authority: str) -> str:
    try:
        return "" if "@" in authority else urlsplit(f"//{authority.strip()}").hostname or ""
    except ValueError:
        return ""


def _forbidden(reason: str) -> Refusal:
    return Refusal(403, Result.forbidden(reason))
