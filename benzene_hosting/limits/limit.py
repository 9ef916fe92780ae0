"""What the limits share: which messages they cover, and how they refuse one."""

import math
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import ClassVar, Final

from benzene import Context, Next, Result, topics
from benzene_hosting.host import Host, unmatched_globs
from benzene_hosting.parts import Feature, Stage

_PROBES: Final = frozenset({topics.HEALTHCHECK, topics.LIVENESS, topics.READINESS})
_TOO_MANY: Final = Result.too_many_requests("There are too many requests. Try again later.")


class Limit(Feature):
    #: Globs of the topics that it covers; by default, all.
    topics: list[str] | None = None

    stage: ClassVar[Stage] = Stage.OUTSIDE_SCOPE

    def bind(self, host: Host) -> None:
        self._exempt = _PROBES
        self._covers = None if self.topics is None else topics.topic_matcher(self.topics)
        for glob in unmatched_globs(self.topics, host.targets):
            host.warnings.append(f"{self.section}:topics has {glob!r}, which matches no topic.")

    async def handle(self, context: Context, next: Next) -> None:
        topic = context.topic.id
        # An overloaded service that failed its probes would be restarted, and overload the rest.
        if topic in self._exempt or (self._covers is not None and not self._covers(topic)):
            await next()
        else:
            await self.apply(context, next)

    def apply(self, context: Context, next: Next) -> Awaitable[None]:
        raise NotImplementedError


class Admission(Limit):
    """A limit that lets a message in or turns it away."""

    def bind(self, host: Host) -> None:
        super().bind(host)
        #: Set while an admitted message runs, so that its in-process invocations are not counted again.
        self._admitted = ContextVar(self.section, default=False)

    async def admit(self, next: Next) -> None:
        token = self._admitted.set(True)
        try:
            await next()
        finally:
            self._admitted.reset(token)

    @staticmethod
    def refuse(context: Context, retry_after: float) -> None:
        context.response_headers["retry-after"] = str(max(1, math.ceil(retry_after)))
        context.result = _TOO_MANY
