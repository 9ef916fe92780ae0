"""Calls to Pub/Sub, with the SDK's channel, credentials and messages.

The SDK's clients are not used. They take threads, and keep leases, retries and flow control by rules of their own.
"""

from typing import Any, Final, Self
from urllib.parse import quote

import grpc
from google import pubsub_v1
from google.api_core import exceptions
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1.services.publisher.transports import PublisherGrpcAsyncIOTransport

#: The errors after which the same call may succeed.
TRANSIENT: Final = (
    exceptions.Aborted,
    exceptions.Cancelled,
    exceptions.DeadlineExceeded,
    exceptions.InternalServerError,
    exceptions.ResourceExhausted,
    exceptions.ServiceUnavailable,
    exceptions.Unknown,
)
#: Plain protobuf classes, which are many times as fast as the SDK's wrappers.
WireMessage: Final[Any] = pubsub_v1.PubsubMessage.pb()
_METHODS: Final[dict[str, tuple[str, Any, Any]]] = {
    "Publish": ("Publisher", pubsub_v1.PublishRequest.pb(), pubsub_v1.PublishResponse.pb()),
    "Pull": ("Subscriber", pubsub_v1.PullRequest.pb(), pubsub_v1.PullResponse.pb()),
    "Acknowledge": ("Subscriber", pubsub_v1.AcknowledgeRequest.pb(), Empty),
    "ModifyAckDeadline": ("Subscriber", pubsub_v1.ModifyAckDeadlineRequest.pb(), Empty),
    "GetSubscription": ("Subscriber", pubsub_v1.GetSubscriptionRequest.pb(), pubsub_v1.Subscription.pb()),
}
_OPTIONS: Final = [
    ("grpc.max_receive_message_length", -1),
    # Under exactly-once delivery, an error's metadata lists every id that was refused.
    ("grpc.max_metadata_size", 4 * 2**20),
    ("grpc.keepalive_time_ms", 30_000),
    # By default, calls could go on failing for two minutes after an outage.
    ("grpc.max_reconnect_backoff_ms", 5000),
]


class Client:
    def __init__(self, address: str, credentials: Any) -> None:
        """With no credentials, the address is an emulator's."""
        if credentials is None:
            self._channel = grpc.aio.insecure_channel(address, [*_OPTIONS, ("grpc.enable_http_proxy", 0)])
        else:
            self._channel = PublisherGrpcAsyncIOTransport.create_channel(
                address, credentials, options=_OPTIONS
            )
        self._stubs: dict[str, Any] = {
            name: self._channel.unary_unary(
                f"/google.pubsub.v1.{service}/{name}", request.SerializeToString, reply.FromString
            )
            for name, (service, request, reply) in _METHODS.items()
        }

    async def call(self, method: str, path: str, timeout: float = 20, **fields: Any) -> Any:
        """One try, on the topic or subscription at `path`. It raises the SDK's errors."""
        kind = "topic" if method == "Publish" else "subscription"
        request = _METHODS[method][1](**{kind: path}, **fields)
        routing = (("x-goog-request-params", f"{kind}={quote(path)}"),)
        try:
            return await self._stubs[method](request, timeout=timeout, metadata=routing)
        except grpc.RpcError as error:
            raise exceptions.from_grpc_error(error) from None  # type: ignore[no-untyped-call]

    async def close(self) -> None:
        await self._channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
