"""The pooled HTTP client that senders share. aiohttp is imported when the host starts."""

import base64
import re
import ssl
from collections.abc import Awaitable, Mapping
from dataclasses import field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import SplitResult, unquote, urlsplit

from benzene import Headers, Result, SendContext, StartupError, Status
from benzene.outbound import SendRefused, Undelivered
from benzene.results import FAILURE_TITLES, SUCCESS_STATUSES
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.host import AppBuilder, Host, new_client_session
from benzene_hosting.http.asgi import header_value, is_header_name
from benzene_hosting.http.routes import split_path
from benzene_hosting.http.sender_routes import escape
from benzene_hosting.http.statuses import REDIRECTS, STATUS_HEADER, HttpStatusMapper, StatusCodes
from benzene_hosting.parts import Sender

if TYPE_CHECKING:
    from aiohttp import ClientResponse

# These describe one connection, so a caller that passes on all of its own headers must not set them.
_OF_THE_CONNECTION = frozenset(
    {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "te", "upgrade", "expect"}
    | {"accept-encoding"}
)


class HttpClient(Sender):
    """What `HttpSender` and `EnvelopeSender` have in common. It keeps no cookie."""

    #: Required. The peer's address. A user and password in it become Basic authentication.
    url: str = ""
    #: Sent with every request, such as an API key. A send's own header wins.
    headers: dict[str, str] = field(default_factory=dict)
    #: The largest reply, in bytes, counted after decompression.
    max_reply_size: Count = 10 * 1024 * 1024
    # With any setting below, the sender has its own pool and ignores a registered `aiohttp.ClientSession`.
    #: The size of the pool; by default 100. More sends wait, within their deadlines.
    max_connections: Count | None = None
    #: How long an idle connection is kept; by default 4 s. Keep it below the peer's.
    keep_alive: Seconds | None = None
    #: An HTTP proxy's address. By default, proxy variables in the environment are not read.
    proxy: str | None = None
    #: A PEM file of the authorities to trust, in place of the system's.
    ca_file: str | None = None
    #: A client certificate, as a PEM file.
    cert_file: str | None = None
    #: The client certificate's private key, as an unencrypted PEM file.
    key_file: str | None = None

    transport: ClassVar[str] = "http"
    needs: ClassVar[tuple[str, ...]] = ("aiohttp",)
    extra: ClassVar[str] = "http"

    def configure(self, app: AppBuilder) -> None:
        app.add_default(HttpStatusMapper).accept_client("aiohttp.ClientSession")

    def bind(self, host: Host) -> None:
        self._statuses = StatusCodes(host.singleton(HttpStatusMapper))
        self.require("url")
        self.address = address = self._read_address("url", self.url)
        if self.proxy:
            self._read_address("proxy", self.proxy)
        self.origin = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        self._peer = {
            "server.address": address.hostname,
            "server.port": address.port or (443 if address.scheme == "https" else 80),
        }
        self._fixed = {name: header_value(value) for name, value in Headers.of(self.headers).items()}
        if not all(map(is_header_name, self._fixed)):
            raise StartupError(f"{self.section}:headers has a name that HTTP does not allow there.")
        if address.username:
            login = f"{unquote(address.username)}:{unquote(address.password or '')}"
            self._fixed.setdefault("authorization", "Basic " + base64.b64encode(login.encode()).decode())
        self._tls = self._read_tls()

    def _read_address(self, setting: str, url: str) -> SplitResult:
        try:
            address = urlsplit(url.strip())
            named = re.fullmatch(r"[\w.:%-]+", address.hostname or "")
            if address.scheme in ("http", "https") and named and address.port != 0:
                return address
        except ValueError:
            pass
        # The value stays out of the message, since it may hold a password.
        raise StartupError(
            f"{self.section}:{setting} must be an address such as https://orders.example:8443."
        )

    def _read_tls(self) -> ssl.SSLContext | None:
        if not (self.ca_file or self.cert_file):
            return None
        try:
            tls = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                tls.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise StartupError(
                f"The ca_file, cert_file or key_file of {self.section} cannot be used: {error}."
            ) from None
        return tls

    async def start(self, host: Host) -> None:
        import aiohttp
        from yarl import URL

        from benzene_hosting.http.sessions import borrow

        self._wire_origin = str(URL(self.origin))  # A non-ASCII host name has another form there.
        self._aiohttp = aiohttp
        self._url = partial(URL, encoded=True)
        own = (self.max_connections, self.keep_alive, self._tls, self.proxy or None)
        has_own = any(setting is not None for setting in own)
        registered = None if has_own else await host.get(aiohttp.ClientSession | None)
        self._session = borrow(registered) or new_client_session(*own)
        self._no_limit = aiohttp.ClientTimeout()  # The send's deadline is the only time limit.

    async def stop(self) -> None:
        await self._session.close()

    async def request(
        self, send: SendContext, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        """The code and body of the reply. `target` is the path and query, already escaped."""
        wire = self._fixed | {name: header_value(value) for name, value in headers.items() if _is_sent(name)}
        if (traced := send.span_attributes) is not None:
            traced.update(self._peer)
            traced["http.request.method"] = method
        aiohttp = self._aiohttp
        try:
            response = await self._open(method, target, headers=wire, data=body)
            if response.status == 308 and (again := _respelt(target, response.headers.get("location", ""))):
                response.release()
                response = await self._open(method, again, headers=wire, data=body)
            send.reply_headers = response.headers
            if traced is not None:
                traced["http.response.status_code"] = response.status
            return response.status, await self._read(response)
        except aiohttp.ClientConnectorError as error:
            raise Undelivered(f"No connection to {self.origin}: {error.os_error}") from None
        except aiohttp.ClientHttpProxyError:
            raise Undelivered(f"No connection to {self.origin}: the proxy refused") from None
        except aiohttp.ClientError as error:
            send.outcome_unknown = True
            # aiohttp's error text can hold the whole address, with the message's values in it.
            raise Undelivered(f"No whole reply from {self.origin}: {type(error).__name__}") from None

    def _open(self, method: str, target: str, **content: Any) -> Awaitable["ClientResponse"]:
        url = self._url(self._wire_origin + target)
        return self._session.request(method, url, allow_redirects=False, timeout=self._no_limit, **content)

    async def _read(self, response: "ClientResponse") -> bytes:
        body, limit = bytearray(), self.max_reply_size
        try:
            while chunk := await response.content.readany():
                body += chunk
                if len(body) > limit:
                    reason = f"The reply is over the limit of {limit} bytes."
                    raise SendRefused(Result.unexpected_error(reason))
        finally:
            response.release()  # This closes the connection if some of the reply is unread.
        return bytes(body)

    def read_response(
        self, send: SendContext, code: int, body: bytes, has_payload: bool = True
    ) -> Result[Any]:
        """The result of a reply that is no envelope: by its problem document, or else by its code."""
        status = self._statuses.status_of(code) if code not in REDIRECTS else self._redirect_status(code)
        succeeded = status in SUCCESS_STATUSES or (code < 300 and status not in FAILURE_TITLES)
        # A peer's own mapper may give a failure any code, even 200.
        is_problem = "application/problem+" in send.reply_headers.get("content-type", "").lower()
        if code in REDIRECTS and not is_problem and (own := _own_success(send)):
            status, succeeded = own, True
        if succeeded and not is_problem:
            is_null = body == b"null" and send.response_type is not bytes
            return send.read_reply(status, body if has_payload and not is_null else None)
        send.read_retry_after()
        document = send.read_problem(body)
        named = document and document.get("benzeneStatus")
        if named and isinstance(named, str) and named not in SUCCESS_STATUSES:
            return Result.from_problem(named, document)
        if succeeded and code >= 300:  # The application's mapper says that this code is no failure.
            return Result.success(status)
        # A gateway says these when the peer broke off or was silent, which may have been after it had acted.
        send.outcome_unknown = code in (502, 504)
        if is_problem and (succeeded or document is not None):
            return Result.from_problem(Status.UNEXPECTED_ERROR if succeeded else status, document)
        if status == Status.UNEXPECTED_ERROR:  # The status alone would hide which code it was.
            redirect = " Redirects are not followed." if 300 <= code < 400 else ""
            return Result.unexpected_error(f"The peer answered HTTP {code}.{redirect}")
        return Result.failure(status)

    def _redirect_status(self, code: int) -> str:
        """The `statuses` setting describes this application's redirects, so it is not applied to a peer's."""
        status = self._statuses.status_of(code)
        return Status.UNEXPECTED_ERROR if self._statuses.is_listed(status) else status


def _own_success(send: SendContext) -> str | None:
    """The status of a redirect that the peer's handler gave, and so committed. Any other may be to a sign-in page."""
    status: str | None = send.reply_headers.get(STATUS_HEADER)
    return None if status in FAILURE_TITLES else status


def _respelt(target: str, location: str) -> str | None:
    """The target as a redirect spells it, if the paths differ only in case, escapes or a trailing slash.

    No other redirect is followed, since it could take the message and its credentials elsewhere.
    """
    (path, mark, query), moved = target.partition("?"), location.partition("?")[0]
    ours, theirs = ([unquote(segment).lower() for segment in split_path(each)] for each in (path, moved))
    return escape(moved) + mark + query if moved.startswith("/") and ours == theirs else None


@lru_cache(256)
def _is_sent(name: str) -> bool:
    if name not in _OF_THE_CONNECTION and not is_header_name(name):
        raise SendRefused(Result.bad_request(f"HTTP does not allow the header {name[:100]!r}."))
    return name not in _OF_THE_CONNECTION
