"""The context of a gRPC call."""

from collections.abc import Sequence
from typing import Any

from benzene import Context, Headers, Topic
from benzene.lazy import lazy
from benzene_hosting.grpc.metadata import read_metadata


class GrpcContext(Context):
    """`native` is the call's `grpc.aio.ServicerContext`, and `body` its protobuf message or stream of them."""

    transport = "grpc"
    #: The method as its descriptor spells it, such as `/greet.Greeter/SayHello`.
    method: str
    #: The response headers that have been sent; `None` until the response begins.
    _sent_headers: Sequence[tuple[str, str]] | None = None
    _response_trailers: Headers | None = None

    def __init__(self, topic: Topic, body: Any, native: Any, method: str) -> None:
        self.topic = topic
        self.body = body
        self.raw = native
        self.method = method

    @lazy
    def headers(self) -> Headers:
        names, pairs = self.invoker.names, self.raw.invocation_metadata()
        headers = read_metadata(pairs)
        headers.pop(names.version, None)
        if names.tracestate in headers:  # Each entry is a part of one list.
            headers[names.tracestate] = ",".join(value for name, value in pairs if name == names.tracestate)
        return headers

    @property
    def response_trailers(self) -> Headers:
        """Sent with the status, after the last message."""
        if self._response_trailers is None:
            self._response_trailers = Headers()
        return self._response_trailers
