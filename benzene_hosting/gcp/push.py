"""A push subscription's endpoint."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, ClassVar, Final

from benzene import Context, Headers, Result, Topic
from benzene.logs import log
from benzene_hosting.auth import BearerAuth, CannotVerify, Rejected
from benzene_hosting.configuration import Count
from benzene_hosting.gcp.messages import PubSubMessage
from benzene_hosting.gcp.push_request import UNWRAPPED_ID, read_unwrapped, read_wrapped
from benzene_hosting.gcp.reader import PubSubReader
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.http import Http
from benzene_hosting.http.asgi import AsgiScope, Receive, Refusal, Send, respond
from benzene_hosting.oneway import BatchSource, DeadLetterRefused
from benzene_hosting.parts import HostKind, Mount

if TYPE_CHECKING:
    from benzene_hosting.gcp.client import Client
    from benzene_hosting.gcp.dead_letters import DeadLetterTopic

_ISSUERS: Final = ["https://accounts.google.com", "accounts.google.com"]
_GOOGLE_KEYS: Final = "https://www.googleapis.com/oauth2/v3/certs"
_UNAUTHORIZED: Final = Result.unauthorized("Valid credentials are required.")
_FORBIDDEN: Final = Result.forbidden("The caller may not push messages.")
_UNVERIFIED: Final = Result.service_unavailable("The credentials cannot be verified at the moment.")


class PubSubPush(PubSubReader, BatchSource):
    """Takes a push subscription's requests through `Http`. It answers 204 for a message that is done."""

    #: Where requests are served. A second mount needs its own, and a `name`.
    path: str = "/benzene/pubsub"
    #: Required, to verify tokens. One or several. Unless the subscription names an audience, it is the
    #: endpoint's whole URL.
    audience: str | list[str] = ""
    #: Required, to verify tokens, since anyone with a Google account can get one. The address of the
    #: subscription's service account, or several.
    service_account: str | list[str] = ""
    #: Turn it off only where something in front checks the caller, or for an emulator, which sends no token.
    verify_token: bool = True
    #: Where the keys that sign tokens are. By default, Google's.
    jwks_url: str = ""
    #: The body is the data even with no metadata to say so. It needs `fixed_topic`.
    unwrapped: bool = False
    #: In place of `Http`'s, since Base64 makes the largest message a third larger.
    max_body_size: Count = 15 * 2**20

    hosts: ClassVar[frozenset[str]] = frozenset(
        kind for kind in HostKind if kind.runs_servers or kind.is_test
    )

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        http = app.get_mount(Http, serve=app.host.runs_servers)
        http.add_app(["POST"], self.path, self._serve, max_body_size=self.max_body_size)
        app.add_background_service(self._closing)

    def bind(self, host: Host, *outer: Mount) -> None:
        super().bind(host, *outer)
        self._host = host
        self._tokens: BearerAuth | None = None
        self._client: Client | None = None
        self._letters: DeadLetterTopic | None = None
        # A test host takes no requests from the network, and must not ask Google for keys.
        if self.verify_token and (self.jwks_url or not host.kind.is_test):
            self.require("audience", "service_account")
            self.require_installed(self.extra, *BearerAuth.needs)
            accounts = self.service_account
            self._accounts = {
                each.strip().lower() for each in ([accounts] if isinstance(accounts, str) else accounts)
            }
            # Not registered with the application: it must neither guard nor admit other callers.
            self._tokens = BearerAuth(
                name=self.section.removeprefix("benzene:"),
                issuer=_ISSUERS,
                audience=self.audience,
                jwks_url=self.jwks_url or _GOOGLE_KEYS,
                allow_id_tokens=True,
            )
            self._tokens.bind(host)

    async def start(self, host: Host) -> None:
        self._opening = asyncio.Lock()
        if self._tokens is not None:
            await self._tokens.start(host)

    async def _closing(self) -> AsyncIterator[None]:
        """Close the clients at the very end. During `stop`, `Http` is still draining pushes."""
        try:
            yield
        finally:
            client, self._client, self._letters = self._client, None, None
            if client is not None:
                await client.close()
            if self._tokens is not None:
                await self._tokens.stop()

    async def dead_letter(self, message: PubSubMessage, context: Context, reason: str) -> None:
        if self._host.kind.is_test:
            raise DeadLetterRefused("A test host's messages are on no subscription.")
        async with self._opening:
            if self._letters is None:
                self._client = await self.open_client(self._host)
                self._letters = self.dead_letter_topic(self._client)
        await self._letters.add(message, context, reason)

    async def _serve(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        raw = dict(scope["headers"])
        if self._tokens is not None:
            await self._check_token(self._tokens, raw.get(b"authorization", b""))
        elif b"origin" in raw:  # A web page could otherwise push to a developer's machine.
            raise Refusal(403, _FORBIDDEN)
        body = (await receive())["body"]
        try:
            if self.unwrapped or UNWRAPPED_ID.encode() in raw:
                message = read_unwrapped(body, Headers.of(raw))
            else:
                message = read_wrapped(body)
        except ValueError:
            reason = (
                f"This is no Pub/Sub push request. For one with no wrapper, see {self.section}:unwrapped."
            )
            log.warning(reason)
            raise Refusal(400, Result.bad_request(reason)) from None
        # Never the result's own code: an application may give a failure one that acknowledges.
        await respond(scope, send, 500 if await self.process_batch([message], self.decode) else 204, [], b"")

    async def _check_token(self, tokens: BearerAuth, header: bytes) -> None:
        carrier = Context(Topic(""), None, Headers.lowered({"authorization": header.decode("latin-1")}))
        try:
            if (caller := await tokens.authenticate(carrier)) is None:
                raise Rejected("it has no token")
        except Rejected as error:
            log.warning("A push was refused", mount=repr(self), reason=str(error))
            raise Refusal(401, _UNAUTHORIZED, (b"www-authenticate", b"Bearer")) from None
        except CannotVerify:
            raise Refusal(503, _UNVERIFIED) from None
        email = caller.claims.get("email")
        if (
            caller.claims.get("email_verified") is not True
            or not isinstance(email, str)
            or email.lower() not in self._accounts
        ):
            log.warning("A push was refused", mount=repr(self), reason="it is not from `service_account`")
            raise Refusal(403, _FORBIDDEN)
