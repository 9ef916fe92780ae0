"""Outbound middleware that gives a sender a token of its own."""

from typing import Any, ClassVar, Final

from benzene import Next, Result, SendContext, StartupError, Status
from benzene.logs import log
from benzene_hosting.auth.grant import GrantSettings
from benzene_hosting.auth.issuer_client import IssuerClient
from benzene_hosting.auth.token_cache import TokenCache
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import Flusher, Sender, Stage

_UNDER_TEST: Final = "Bearer test-token"


class ClientCredentials(GrantSettings):
    """Signs a sender in by OAuth 2's client-credentials grant. Give it to that sender's `use`."""

    needs: ClassVar[tuple[str, ...]] = ("aiohttp",)
    extra: ClassVar[str] = "auth"
    stage: ClassVar[Stage] = Stage.OUTBOUND

    def configure(self, app: AppBuilder) -> None:
        app.accept_client("aiohttp.ClientSession")
        if app.host.may_freeze:  # A renewal that was frozen halfway would time out in the next invocation.
            app.services.add_instance(Flusher, Flusher(lambda: self._tokens.fetched(), last=True))

    def bind(self, host: Host) -> None:
        self._under_test = host.kind.is_test
        self._client = IssuerClient(self.require_https)
        self._tokens = TokenCache(self, self._client, host)
        self._check_placement(host)
        if self._under_test:  # The senders are stand-ins, and a test has no secret.
            return
        address = "token_url" if self.token_url else "issuer"
        self.require(address, "client_id", "client_secret")
        if not self._client.is_safe(self.token_url or self.issuer):
            raise StartupError(
                f"{self.section}:{address} must be an https:// address, since the client's secret goes there. "
                "For plain HTTP, set require_https=False."
            )

    def _check_placement(self, host: Host) -> None:
        """Only a sender's own middleware is for one destination, and runs after the outbox."""
        uses = {sender: host.middleware_of(sender).count(self) for sender in host.find_parts(Sender)}
        routes = (route for route in host.outbound.routes if route.sender in uses)
        if any(route.middleware.count(self) > uses[route.sender] for route in routes):
            raise StartupError(
                f"{self!r} belongs on the sender that its token is for: HttpSender(...).use(ClientCredentials(...)). "
                "With app.use_outbound or a route's `middleware`, the token could reach other destinations, or be "
                "saved in the outbox."
            )
        if local := [sender for sender, count in uses.items() if count and sender.local]:
            raise StartupError(
                f"{self!r} has no use on {local[0]!r}, whose handlers run as the caller that sends. "
                "To name another caller, send inside acting_as(...)."
            )

    async def start(self, host: Host) -> None:
        await self._client.start(host)

    async def stop(self) -> None:
        await self._tokens.stop()

    async def handle(self, context: SendContext, next: Next) -> None:
        # A send made for a user must not gain the service's own rights.
        if self._under_test or "authorization" in context.headers:
            context.headers.setdefault("authorization", _UNDER_TEST)
            return await next()
        token = self._tokens.current() or await self._tokens.fetched(context.time_left)
        if token is None:
            return self._fail_unsent(context)
        if await _is_refused_with(token, context, next):
            await self._after_refusal(token, context, next)

    async def _after_refusal(self, refused: str, send: SendContext, next: Next) -> None:
        # Without this challenge (RFC 6750 3.1), the status may be that of a handler that has already acted.
        turned_away = "invalid_token" in send.reply_headers.get("www-authenticate", "")
        may_repeat = send.route.idempotent or (turned_away and not send.outcome_unknown)
        token = await self._tokens.replace(refused, send.time_left)
        if may_repeat and token is None:
            self._fail_unsent(send)
        elif not (may_repeat and token and token != refused) or await _is_refused_with(token, send, next):
            log.warning("A peer refused a token", credentials=repr(self), sent_topic=str(send.topic))

    def _fail_unsent(self, send: SendContext) -> None:
        """Never `unauthorized`, which a handler might pass on to a caller whose own credentials are good."""
        send.retry_after = self._tokens.retry_after
        send.result = Result.service_unavailable(f"{send.topic.id!r} was not sent: there is no token for it.")


async def _is_refused_with(token: str, send: SendContext, next: Next) -> bool:
    """Send with this token, which the middleware outside never sees, and say if the result is `unauthorized`."""
    send.headers["authorization"] = f"Bearer {token}"
    try:
        await next()
    finally:
        send.headers.pop("authorization", None)
    if (result := send.result) is None:
        return False
    send.result = _without(token, result)
    return result.status == Status.UNAUTHORIZED


def _without(token: str, result: Result[Any]) -> Result[Any]:
    """A status or a failure's text is logged, kept by the outbox and passed on, and some peers quote the token."""
    in_status = token in result.status
    if result.is_successful:
        return Result.ok(result.payload) if in_status else result
    if not (in_status or token in str(result.problem)):
        return result
    status = Status.UNEXPECTED_ERROR if in_status else result.status
    bare = Result.failure(status, "The peer's answer is left out, because it quotes the token.")
    return bare.with_outcome_unknown() if result.outcome_unknown else bare
