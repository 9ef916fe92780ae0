"""API Gateway's Lambda authorizer, which asks the application's own authenticators."""

import json
from dataclasses import field
from typing import Any, ClassVar

from benzene import InvocationFailed, StartupError, Status, Topic
from benzene.context import current_context
from benzene_hosting.aws.function import OUT_OF_TIME, Event, Source
from benzene_hosting.aws.http_events import read_head
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.http import Http, HttpContext
from benzene_hosting.http.asgi import buffered_scope, never_sends
from benzene_hosting.parts import PRINCIPAL, CallerCheck, Requirement


class Unauthorized(Exception):
    """A REST API answers 401 to an error with exactly this text, and 500 to any other."""

    def __init__(self) -> None:
        super().__init__("Unauthorized")


class ApiGatewayAuthorizer(Source):
    """Serves `TOKEN` and `REQUEST` events. It lets in each caller that has an identity and meets these settings.

    The gateway keeps a verdict for a caller's later requests to any route, so none may depend on the route.
    """

    #: Every caller must have one of these scopes, as in `@requires`.
    scope: list[str] | str | None = None
    #: Every caller must have one of these roles.
    role: list[str] | str | None = None
    #: Every caller must meet all of these policies.
    policy: list[str] | str | None = None
    #: The header that a `TOKEN` event's value came in, which the event does not say.
    token_header: str = "authorization"
    #: Answer with `isAuthorized` in place of a policy. It must match the HTTP API's own setting.
    simple_responses: bool = False

    # An authorizer runs no handler and trusts no caller, so these two settings of a mount are fixed.
    handles: list[str] | None = field(default_factory=list, init=False)
    trusted: bool = field(default=False, init=False)

    kind: ClassVar[str] = "ApiGatewayAuthorizer"
    transport: ClassVar[str] = "http"

    def configure(self, app: AppBuilder) -> None:
        self._http = app.get_mount(Http)

    def bind(self, host: Host) -> None:
        if CallerCheck not in host.services:
            raise StartupError(f"{self!r} needs an authenticator. Add one, such as app.use(BearerAuth(...)).")
        self._callers: CallerCheck = host.singleton(CallerCheck)
        try:
            self._requirement = Requirement.of(self.scope, self.role, self.policy)
        except ValueError as error:
            raise StartupError(f"{self!r}: {error}") from None
        if unknown := [name for name in self._requirement.policies if name not in self._callers.policies]:
            raise StartupError(f"{self!r} names the policy {unknown[0]!r}. Add it with add_policy.")
        self._invoker = host.invoker(self.function, self, self._http)

    async def handle(self, event: Event, deadline: float | None, done: list[bool]) -> Event:
        context = self._context(event, deadline)
        token = current_context.set(context)
        try:
            async with self._invoker.scope_outside_pipeline(context):
                is_admitted = await self._callers.admits(context, [self._requirement])
                refusal, principal = context.result, context.items.get(PRINCIPAL)
        finally:
            current_context.reset(token)
        if principal is not None and not principal.is_service:
            if is_admitted or (refusal and refusal.status == Status.FORBIDDEN):
                return self._verdict(event, is_admitted, principal.id, _about(principal))
        elif refusal is None or refusal.status in (Status.UNAUTHORIZED, Status.FORBIDDEN):
            return self._turn_away(event)
        # An error is the one answer that the gateway does not keep.
        raise InvocationFailed(refusal)

    def out_of_time(self, event: Event, done: list[bool]) -> Event:
        raise InvocationFailed(OUT_OF_TIME)

    def _context(self, event: Event, deadline: float | None) -> HttpContext:
        head = read_head(event, event.get("requestContext") or {})
        is_token = event["type"] == "TOKEN"
        headers = [(self.token_header, event.get("authorizationToken") or "")] if is_token else head.headers
        scope = buffered_scope("GET", "/", head.query, headers, client=head.client, benzene_event=event)
        context = HttpContext(Topic(""), None, scope, "", never_sends)
        context.invoker, context.deadline = self._invoker, deadline
        return context

    def _turn_away(self, event: Event) -> Event:
        """An HTTP API takes a 401 as a reply and not as an error, and only if it has no identity sources."""
        if "version" not in event:
            raise Unauthorized
        if event.get("identitySource"):
            return self._verdict(event, False, "anonymous", {})
        return {"errorMessage": "Unauthorized"}

    def _verdict(self, event: Event, is_admitted: bool, id: str, about: dict[str, str]) -> Event:
        if self.simple_responses and "routeArn" in event:
            return {"isAuthorized": is_admitted, "context": about}
        api, stage, *_ = (event.get("methodArn") or event["routeArn"]).split("/")
        statement = {
            "Action": "execute-api:Invoke",
            "Effect": "Allow" if is_admitted else "Deny",
            # The gateway caches the policy, so one for this route alone would refuse the caller on the others.
            "Resource": f"{api}/{stage}/*",
        }
        document = {"Version": "2012-10-17", "Statement": [statement]}
        return {"principalId": id, "policyDocument": document, "context": about}


def _about(principal: Any) -> dict[str, str]:
    """A REST API takes no list or object here."""
    return {
        "subject": principal.subject,
        "issuer": principal.issuer,
        "scopes": " ".join(sorted(principal.scopes)),
        "roles": json.dumps(sorted(principal.roles)),
    }
