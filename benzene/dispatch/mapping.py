"""Request and response mapping: between a transport's payloads and a handler's types."""

from collections import abc
from collections.abc import AsyncIterable, AsyncIterator
from copy import copy
from types import NoneType
from typing import Any, TypeGuard, get_args

from typing_extensions import is_typeddict

from benzene.container.hints import class_of, union_members
from benzene.content import Content, gather_chunks
from benzene.context import Context
from benzene.formats import MediaFormats
from benzene.serialization import Serializer
from benzene.upload import Upload

#: A stream that is answered in one message must fit in memory.
MAX_GATHERED_ITEMS = 100_000
#: In base64, this much content still fits the 6 MiB of a Lambda function's reply.
MAX_CONTENT_IN_MESSAGE = 4 * 1024 * 1024
#: For content that is held in memory whole, where no message limits it.
MAX_GATHERED_CONTENT = 32 * 1024 * 1024


class PayloadMapper:
    """Maps through the serializer. A binding subclasses it where its payloads are of another kind."""

    def __init__(self, serializer: Serializer, formats: MediaFormats | None = None) -> None:
        """With `formats`, a message's headers may choose one of them. The binding labels the reply."""
        self.serializer = serializer
        self.formats = formats or None

    def read(self, context: Context, body: Any, declared: Any) -> Any:
        """One request, or one item of a request stream. Raises `PayloadError`."""
        if body is None or (type(body) is bytes and not body):
            lone = context.target and context.target.lone_parameter
            if lone and lone.default is not lone.empty:
                return copy(lone.default)
        if type(body) is bytes and declared is not bytes:
            if self.formats is not None:
                body = self.formats.to_json(context, body, declared)
            return self.serializer.deserialize(body, declared)
        if fits(body, declared):
            return body
        if body is None or isinstance(body, str | bytearray | memoryview):
            data = body.encode("utf-8", "surrogatepass") if isinstance(body, str) else bytes(body or b"")
            return self.read(context, data, declared)
        return self.serializer.convert(body, declared)

    async def read_stream(self, context: Context, body: Any, item: Any) -> AsyncIterator[Any]:
        """A request stream, converted as it is read. A body that came whole is a list of the items."""
        if isinstance(body, AsyncIterable):
            async for each in body:
                context.streamed = True
                yield self.read(context, each, item)
        elif body:
            for each in self.read(context, body, list[item]):
                yield each

    def write(self, context: Context, payload: Any, declared: Any) -> Any:
        """One response, or one item of a response stream."""
        body = self.serializer.serialize(payload, declared)
        return body if self.formats is None else self.formats.from_json(context, body, payload, declared)

    async def write_stream(self, context: Context, items: AsyncIterator[Any], item: Any) -> None:
        """Deliver a response stream while its scope is open. By default the items become one list."""
        gathered = []
        async for each in items:
            gathered.append(each)
            if len(gathered) > MAX_GATHERED_ITEMS:
                raise OverflowError(f"Over {MAX_GATHERED_ITEMS} items cannot be answered in one message.")
        context.response_body = self.write(context, gathered, list[item])

    async def write_content(self, context: Context, content: Content) -> None:
        """Write bytes or a file, while its scope is open. By default it becomes one message."""
        whole = content.with_data(await content.read(MAX_CONTENT_IN_MESSAGE))
        context.response_body = self.write(context, whole, Content)

    async def write_chunks(self, context: Context, chunks: AsyncIterator[bytes], content: Content) -> None:
        """Write streamed content. By default it becomes one message."""
        await self.write_content(
            context, content.with_data(await gather_chunks(chunks, MAX_CONTENT_IN_MESSAGE))
        )


class NoReplyMapper(PayloadMapper):
    """For transports with nobody to answer. A streamed response is still run to its end."""

    def write(self, context: Context, payload: Any, declared: Any) -> Any:
        return None

    async def write_stream(self, context: Context, items: AsyncIterator[Any], item: Any) -> None:
        async for _ in items:
            pass

    async def write_content(self, context: Context, content: Content) -> None:
        pass

    write_chunks = write_stream  # type: ignore[assignment]


def is_stream(payload: Any) -> TypeGuard[AsyncIterable[Any]]:
    """An `Upload` can be iterated too, but it is one value."""
    return isinstance(payload, AsyncIterable) and not isinstance(payload, Upload)


def fits(value: Any, declared: Any) -> bool:
    """Whether a value already is of the declared type, and so can be passed on untouched."""
    if type(value) is declared or declared is Any or declared is object:
        return True
    if members := union_members(declared):
        return any(fits(value, member) for member in members)
    cls, arguments = class_of(declared), get_args(declared)
    if cls is None or cls is NoneType or hasattr(declared, "__metadata__") or is_typeddict(cls):
        return False  # Only validation can tell.
    if getattr(cls, "_is_protocol", False):
        return cls in type(value).__mro__
    if not isinstance(value, cls):
        return False
    if not arguments:
        return not isinstance(value, bool)
    if isinstance(value, abc.Mapping):
        return all(fits(k, arguments[0]) and fits(v, arguments[-1]) for k, v in value.items())
    if isinstance(value, list | set | frozenset):
        return all(fits(each, arguments[0]) for each in value)
    return not isinstance(value, abc.Collection)
