"""The `LogResult` feature. It needs no OpenTelemetry."""

from dataclasses import field
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, Final

from benzene import Context, Next, Result, StartupError
from benzene.dispatch.invoker import NO_RESULT
from benzene.logs import log
from benzene.topics import topic_matcher
from benzene_hosting.host import Host
from benzene_hosting.http.context import HttpContext
from benzene_hosting.parts import CarriedHeader, Feature, Stage

_CREDENTIALS: Final = ("authorization", "proxy-authorization", "cookie")
#: The limit for logged values, which a caller may choose.
_LONGEST: Final = 200


class LogResult(Feature):
    """Logs one line for each invocation, once its work has been committed or rolled back."""

    #: Request headers to show under `headers`, each cut at 200 characters. One that holds a credential fails start-up.
    headers: list[str] = field(default_factory=list)
    #: Globs of topics that get no line. The default keeps probes out of the log.
    exclude_topics: list[str] = field(default_factory=lambda: ["benzene:*"])

    stage: ClassVar[Stage] = Stage.MONITORING

    def bind(self, host: Host) -> None:
        self._names = [name.lower() for name in self.headers]
        self._is_excluded = topic_matcher(self.exclude_topics)
        secret = {*_CREDENTIALS, *(each.name.lower() for each in host.services.instances(CarriedHeader))}
        if named := sorted(secret.intersection(self._names)):
            raise StartupError(f"{self.section}:headers would log the credential in {named[0]!r}. Remove it.")

    async def handle(self, context: Context, next: Next) -> None:
        headers = self._names and {
            n: context.headers[n][:_LONGEST] for n in self._names if n in context.headers
        }
        context.on_completed(partial(self._write, context, headers, perf_counter()))
        await next()

    def _write(self, context: Context, headers: Any, started: float, result: Result[Any] | None) -> None:
        if self._is_excluded(context.topic.id):
            return
        fields: dict[str, Any] = {
            **context.log_fields,
            "status": (result or NO_RESULT).status[:_LONGEST],
            "duration_ms": round((perf_counter() - started) * 1000, 3),
        }
        if isinstance(context, HttpContext):  # The route's template, since a path may hold personal data.
            fields.update(method=context.raw["method"], route=context.route, status_code=context.status_code)
        if context.message_id is not None:
            fields["message_id"] = context.message_id[:_LONGEST]
        if headers:
            fields["headers"] = headers
        log.info("Invocation ended", **fields)
