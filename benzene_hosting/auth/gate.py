"""The three steps of a message: find out who calls, turn callers away early, and guard the handler."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

from benzene import Context, Next, Result
from benzene.container.components import Component
from benzene.dispatch.handlers import Handler
from benzene.logs import log
from benzene_hosting.auth.authenticator import Authenticator, CannotVerify, Rejected
from benzene_hosting.auth.entry_points import EntryPoints
from benzene_hosting.auth.principal import NOBODY, Principal, actor
from benzene_hosting.auth.requirements import OPEN_PROBES, Rule
from benzene_hosting.host import Host
from benzene_hosting.parts import AUTHENTICATOR, CALLER, PRINCIPAL, CallerCheckMiddleware, Mount
from benzene_hosting.parts.access import Requirement

_UNAUTHORIZED: Final = Result.unauthorized("Valid credentials are required.")
_FORBIDDEN: Final = Result.forbidden("The caller is not allowed to do this.")
_UNVERIFIED: Final = Result.service_unavailable("The credentials cannot be verified at the moment.")
#: For a message that no handler matches: only a known caller may learn that.
_KNOWN_CALLER: Final = Rule()


class _Doubt(NamedTuple):
    """Credentials that gave no principal."""

    by: Authenticator
    reason: str
    #: The credentials could not be verified, so a later attempt may succeed.
    is_transient: bool


class Gate:
    def __init__(self, authenticators: Sequence[Authenticator], policies: Mapping[str, Component]) -> None:
        self._authenticators = authenticators
        self.policies = policies

    def bind(self, host: Host, rules: Mapping[Handler, Rule], entry_points: EntryPoints) -> None:
        self._rules = rules
        self._entry_points = entry_points
        self._around_check = host.services.instances(CallerCheckMiddleware)
        #: A test host has no sockets or consumers, so what comes through its mounts is the test's own.
        self._under_test = host.kind.is_test

    async def identify(self, context: Context, next: Next) -> None:
        """Runs ahead of all middleware, so that whatever keys on the caller has one, in any order."""
        if PRINCIPAL not in context.items and context.topic.id not in OPEN_PROBES:
            await self._identify(context)
        await next()

    async def admit(self, context: Context, next: Next) -> None:
        """Runs where an authenticator was placed, so that later middleware sees only admitted callers."""
        if await self.allows(context):
            await next()

    async def allows(self, context: Context) -> bool:
        return await self._passed(context) is not None

    async def guard(self, context: Context, next: Next) -> None:
        """Runs after the application's middleware, on the topic as that has left it."""
        target = context.invoker.select(context)
        if await self._meets_all(context):
            # A later stage, or a replaced router, may yet lead the message to another handler.
            context.authorized_target, context.may_dispatch = target, self._meets_all
            await next()

    async def _meets_all(self, context: Context) -> bool:
        """`allows`, with the policies too."""
        if (rule := await self._passed(context)) is None:
            return False
        return not rule.policies or await self._meets_policies(context, rule)

    async def _meets_policies(self, context: Context, rule: Rule) -> bool:
        for name in rule.policies:
            principal = context.items[PRINCIPAL]
            verdict = (await self.policies[name].resolve(context.scope))(principal)
            if inspect.isawaitable(verdict):
                verdict = await verdict
            if not verdict:
                _forbid(context, principal, f"the policy {name}")
                return False
            if verdict is not True:  # `Result.forbidden()` is truthy, and so is a claim of "false".
                raise TypeError(f"The policy {name!r} gave a {type(verdict).__name__}, not True or False.")
        return True

    def service_principal(self, mounts: Sequence[Mount]) -> Principal | None:
        return self._entry_points.through(mounts).service

    def authenticators(self, mounts: Sequence[Mount] | None = None) -> Sequence[Authenticator]:
        return self._authenticators if mounts is None else self._entry_points.through(mounts).authenticators

    def issuers(self, mounts: Sequence[Mount] | None = None) -> list[str]:
        issuers = (issuer for each in self.authenticators(mounts) for issuer in each.sign_in_at())
        return list(dict.fromkeys(issuers))

    def requirements_of(self, handler: Handler) -> Sequence[Requirement] | None:
        rule = self._rules.get(handler, _KNOWN_CALLER)
        return None if rule.is_open else rule.requirements

    async def admits(self, context: Context, requirements: Sequence[Requirement] = ()) -> bool:
        if not await self._through_middleware(context, self._has_identity):
            return False
        rule, principal = Rule(False, tuple(requirements)), context.items[PRINCIPAL]
        if lacking := rule.lacking(principal):
            _ask_for_more(context, principal, rule, lacking)
            return False
        return await self._meets_policies(context, rule)

    async def recognize(self, context: Context) -> None:
        if not await self._through_middleware(context, self._has_no_wrong_credentials):
            context.items.pop(PRINCIPAL, None)
        context.result = None
        context.response_headers.clear()

    async def _through_middleware(self, context: Context, test: Callable[[Context], Awaitable[bool]]) -> bool:
        check: Callable[[], Awaitable[bool]] = partial(test, context)
        for middleware in self._around_check:
            check = partial(middleware.handle, context, check)
        return await check()

    async def _has_no_wrong_credentials(self, context: Context) -> bool:
        """To middleware that counts guesses, wrong credentials are a refusal, and having none is not."""
        await self._identify(context)
        if doubt := context.items.get(_Doubt):
            self._challenge(context, doubt)
        return not doubt

    async def _has_identity(self, context: Context) -> bool:
        await self._identify(context)
        if PRINCIPAL not in context.items:
            self._challenge(context, context.items.get(_Doubt))
        return PRINCIPAL in context.items

    async def _identify(self, context: Context) -> None:
        items, mounts = context.items, context.invoker.mounts
        principal = actor(context.nested) if self._under_test or not mounts else None
        if principal is None and (caller := items.get(CALLER)) is not None:
            principal = caller.items.get(PRINCIPAL)
        if principal is None:
            entry, doubt = self._entry_points.through(mounts), None
            for authenticator in entry.authenticators:
                try:
                    if (principal := await authenticator.authenticate(context)) is not None:
                        items[AUTHENTICATOR] = authenticator
                        break
                except Rejected as error:
                    if doubt is None:
                        doubt = _Doubt(authenticator, str(error), False)
                    else:  # The credentials may be meant for either authenticator, so log both reasons.
                        doubt = doubt._replace(reason=f"{doubt.reason}; {error}")
                except CannotVerify as error:
                    doubt = _Doubt(authenticator, str(error), True)
            else:
                items[_Doubt] = doubt
                principal = None if doubt else entry.service
        if principal is not None and principal is not NOBODY:
            if not isinstance(principal, Principal):
                raise TypeError(
                    f"An authenticator gave a {type(principal).__name__}, not a Principal or None."
                )
            items[PRINCIPAL] = principal

    async def _passed(self, context: Context) -> Rule | None:
        """The message's rule if the caller meets it, policies apart. Otherwise set the refusal."""
        items, target = context.items, context.invoker.select(context)
        rule = self._rules.get(target.handler, _KNOWN_CALLER) if target else _KNOWN_CALLER
        if PRINCIPAL not in items and context.topic.id not in OPEN_PROBES:
            doubt = items.get(_Doubt)
            # Middleware may have supplied credentials since, and an issuer may be back for a retry.
            if doubt is None or (doubt.is_transient and not rule.is_open):
                await self._identify(context)
        if rule.is_open:
            return rule
        if (principal := items.get(PRINCIPAL)) is None:
            # A one-way transport sends no reply to leak, and `ignore_unmatched` needs the router's result.
            if target is None and not self._entry_points.through(context.invoker.mounts).replies:
                return rule
            self._challenge(context, items.get(_Doubt))
        elif rule.requirements and (lacking := rule.lacking(principal)):
            _ask_for_more(context, principal, rule, lacking)
        else:
            return rule
        return None

    def _challenge(self, context: Context, doubt: _Doubt | None) -> None:
        log.info("A caller was not authenticated", reason=doubt.reason if doubt else "no credentials")
        if doubt and doubt.is_transient:
            context.result = _UNVERIFIED
            return
        authenticators = self._entry_points.through(context.invoker.mounts).authenticators
        challenges = (each.challenge(doubt is not None and doubt.by is each) for each in authenticators)
        if header := ", ".join(dict.fromkeys(filter(None, challenges))):
            context.response_headers["www-authenticate"] = header
        context.result = _UNAUTHORIZED


def _forbid(context: Context, principal: Principal, lacking: str) -> None:
    log.info("A caller was forbidden", caller=principal.id, reason=f"it does not meet {lacking}")
    context.result = _FORBIDDEN


def _ask_for_more(context: Context, principal: Principal, rule: Rule, lacking: str) -> None:
    _forbid(context, principal, lacking)
    scopes = rule.scopes_to_ask_for(principal)
    authenticator: Authenticator | None = context.items.get(AUTHENTICATOR)
    if scopes and authenticator and (challenge := authenticator.scope_challenge(scopes)):
        context.response_headers["www-authenticate"] = challenge


def principal_of(context: Context) -> Principal:
    principal: Principal = context.items.get(PRINCIPAL, NOBODY)
    return principal


def principal_if_any(context: Context) -> object:
    # Not `Principal | None`: the container assumes that a union may need closing, and shields the invocation.
    return context.items.get(PRINCIPAL)
