"""The handler of a subscribed event. It saves a copy for each subscriber, all in one transaction."""

from collections.abc import Awaitable, Callable, Sequence
from types import GenericAlias, NoneType
from typing import Any

from benzene import Context, MessageSender, PayloadError, Topic
from benzene.dispatch.header_fields import without_header_fields
from benzene.dispatch.mapping import PayloadMapper
from benzene.dispatch.versions import Target
from benzene.markers import header_fields
from benzene.serialization import revealing_secrets
from benzene_hosting.host import Host
from benzene_hosting.http.context import HttpContext
from benzene_hosting.idempotency.identity import digest
from benzene_hosting.subscriptions.metadata import EventIds, HeaderFilter, ordering_key


class FanOut:
    def __init__(self, event: str, subscribers: Sequence[str]) -> None:
        self._event = event
        self._subscribers = subscribers

    def bind(self, host: Host) -> None:
        self._host = host
        self._headers, self._ids = HeaderFilter(host), EventIds(host)
        for topic, target in host.targets.items():
            if topic.id == self._event:  # The event's type is only for the documents.
                target.reads_whole = False

    def handler(self) -> Callable[..., Awaitable[None]]:
        async def pass_on(request: None, context: Context, sender: MessageSender) -> None:
            await self._save_copies(context, sender)

        pass_on.__doc__ = f"An event for {', '.join(self._subscribers)}."
        return pass_on

    async def _save_copies(self, context: Context, sender: MessageSender) -> None:
        topics = [Topic(subscriber, context.topic.version) for subscriber in self._subscribers]
        headers, key, source = self._headers.of(context), ordering_key(context), self._ids.of(context)
        if _is_in_body(context):
            bodies = [self._checked_body(context, topics)] * len(topics)
        else:
            bodies = [self._rewritten(context, self._local_target(each) or context.target) for each in topics]
            headers.pop(self._host.names.content_type, None)
        for topic, body in zip(topics, bodies, strict=True):
            message_id = digest(source, topic.id)[:32]
            # With the event's own key, a subscriber that failed would hold back the others.
            await sender.send(topic, body, headers, key=key and f"{topic.id}/{key}", message_id=message_id)

    def _local_target(self, topic: Topic) -> Target | None:
        route = self._host.outbound.find(topic.id)
        return self._host.expected_target(topic) if route and route.sender.local else None

    def _checked_body(self, context: Context, topics: Sequence[Topic]) -> Any:
        """The body to copy. If no subscriber can read it, raise now, while its sender can still be told."""
        refusals = []
        for target in map(self._local_target, topics):
            try:
                request = _read(context, target) if target and target.reads_whole else context.body
            except PayloadError as error:
                refusals.append(error)
                continue
            # In process, text is either the message itself or its serialized form.
            if isinstance(context.body, str) and request is not context.body:
                return context.body.encode("utf-8", "surrogatepass")
            return bytes(context.body) if isinstance(context.body, bytearray | memoryview) else context.body
        raise refusals[0]

    def _rewritten(self, context: Context, target: Target) -> bytes | None:
        """The request that this subscriber would have had from the transport, in the serializer's format."""
        if (declared := request_of(target, target.request_type)) is NoneType:
            return None
        request, serializer = _read(context, target), self._host.serializer
        if isinstance(request, bytes):
            return request
        with revealing_secrets():
            body = serializer.serialize(request, declared)
        cls = request.__class__
        return without_header_fields(body, cls, serializer) if header_fields(cls) else body


def request_of(target: Target, whole: Any) -> Any:
    """The type of a stream or a batch that comes as one message, or else `whole`."""
    return target.batch_type or (GenericAlias(list, (target.request_item,)) if target.request_item else whole)


def _read(context: Context, target: Target) -> Any:
    own, context.target = context.target, target  # A mapper looks there for a parameter's name and default.
    try:
        return context.invoker.mapper.read(context, context.body, request_of(target, target.read_type))
    finally:
        context.target = own


def _is_in_body(context: Context) -> bool:
    """Whether the body is all of the message. A route, a query, a form or protobuf needs its transport to read it."""
    if isinstance(context, HttpContext):
        return type(context.body) is bytes and not (context.route_values or context.raw.get("query_string"))
    return type(context.invoker.mapper).read is PayloadMapper.read
