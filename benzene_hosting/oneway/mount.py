"""What every mount without a reply channel shares: running one message, and deciding whether it is done."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar, Literal, TypeVar

from benzene import Context, Headers, Result, StartupError, Topic
from benzene.dispatch.mapping import NoReplyMapper
from benzene.logs import log
from benzene_hosting.host import Host
from benzene_hosting.oneway.isolation import isolated
from benzene_hosting.parts import FailureStatuses, Mount
from benzene_hosting.parts.dead_letters import short_reason

M = TypeVar("M")

#: How many of a failure's errors are logged, and how many characters of each.
_MOST_LOGGED = 20
_LONGEST_LOGGED = 500


class NotOurs(Exception):
    """From a decoder: the message is addressed to another consumer of the same stream, so it is done."""


class OneWay(Mount):
    #: Acknowledge whatever the outcome, so a message that fails is lost. One that was running when its
    #: process died still comes again.
    at_most_once: bool = False
    #: Acknowledge a message whose topic has no handler, as on a shared bus. It does not cover an unknown
    #: version, an empty topic or a handler's own `not-found`.
    ignore_unmatched: bool = False
    #: The topic of every message, for a source whose producers write none.
    fixed_topic: str | None = None
    #: The statuses, such as `validation-error`, that make a message a dead letter at once. A mount that has
    #: nowhere to put one fails start-up.
    dead_letter_on: FailureStatuses = field(default_factory=list)

    replies: ClassVar[bool] = False
    #: How the transport settles, in the specification's words.
    shape: ClassVar[Literal["queue", "one-shot", "stream"]]
    #: How many messages it has dead-lettered or skipped. Not annotated, so that it is not a setting.
    given_up = 0

    def bind(self, host: Host, *outer: Mount) -> None:
        """`outer` is the mount that this one is a source of, whose middleware and `handles` apply too."""
        if self.dead_letter_on:
            if self.at_most_once:
                raise StartupError(f"{self!r} has both at_most_once and dead_letter_on. Choose one.")
            self.check_dead_letter_on()
        self._names = host.names
        self._invoke = host.invoker(*outer, self, mapper=NoReplyMapper(host.serializer, host.formats)).invoke

    def check_dead_letter_on(self) -> None:
        """A binding that honours the setting overrides this, and raises if it has nowhere to put a message."""
        raise StartupError(f"{self!r} cannot dead-letter a message by itself. Remove its dead_letter_on.")

    def context(self, metadata: Any, body: Any, native: Any, fallback: str = "", topic: str = "") -> Context:
        """A context from native metadata (a mapping, or pairs), or from `Headers`, which it takes over.

        The topic is the transport's own `topic` if it has one, else the topic header, else `fallback`.
        """
        headers = metadata if type(metadata) is Headers else Headers.of(metadata)
        found = (
            self._names.take_version(headers, topic) if topic else self._names.take_topic(headers, fallback)
        )
        if self.fixed_topic:
            found = Topic(self.fixed_topic, found.version)
        return Context(found, body, headers, self.transport, native)

    def labelled(self, context: Context, content_type: object) -> Context:
        """Fill in the header that chooses a format, from a transport's own property for it."""
        if content_type and isinstance(content_type, str):
            dict.setdefault(context.headers, self._names.content_type, content_type)
        return context

    async def process(
        self, message: M, decode: Callable[[M], Context], deadline: float | None = None
    ) -> Context:
        """Decode and run one message, with its scope closed at the end. Only a cancellation is raised."""
        try:
            context = decode(message)
        except NotOurs:
            context = Context(Topic(""), None, None, self.transport, message)
            context.result = Result.ignored()
            return context
        except Exception as error:
            # A decoder's own text may quote the payload.
            log.error("A message could not be decoded", mount=repr(self), error=type(error).__name__)
            context = Context(Topic(""), None, None, self.transport, message)
            context.error, context.result = error, Result.bad_request("The message could not be decoded.")
            return context
        context.deadline = deadline
        await isolated(self._invoke(context))
        if (context.result is None or not context.result.is_successful) and not self._ignores(context):
            log.warning(
                "A message failed",
                status=context.result.status if context.result else "no result",
                errors=_reasons(context.result),
                message_id=context.message_id,
                delivery_count=context.delivery_count,
                dropped=self.at_most_once,
                **context.log_fields,
            )
        return context

    def is_done(self, context: Context) -> bool:
        """Whether the transport may forget the message."""
        result = context.result
        return (result is not None and result.is_successful) or self.at_most_once or self._ignores(context)

    def is_hopeless(self, context: Context) -> bool:
        """Whether a message that is not done is to be dead-lettered at once."""
        return context.result is not None and context.result.status in self.dead_letter_on

    def _ignores(self, context: Context) -> bool:
        # A finaliser or middleware may have failed since the router found no handler.
        return self.ignore_unmatched and context.unmatched and context.error is None


def failure_reason(context: Context) -> str:
    """For a dead letter: the status, and then any errors after a colon, as one short line."""
    if (result := context.result) is None:
        return "no result"
    errors = (": ".join(filter(None, (each.get("field"), each.get("message")))) for each in _reasons(result))
    reason = ": ".join(filter(None, (result.status, "; ".join(filter(None, errors)))))
    return short_reason(reason)


def _reasons(result: Result[Any] | None) -> list[dict[str, str]]:
    """A failure's errors, shortened for the log, since no caller gets them. Validation errors quote no payload."""
    return [
        {
            name: str(text)[:_LONGEST_LOGGED]
            for name in ("message", "field", "code")
            if (text := getattr(error, name))
        }
        for error in (result.errors[:_MOST_LOGGED] if result else ())
    ]
