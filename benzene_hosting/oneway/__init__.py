"""Settlement, written once. A one-way binding adds only its decoding and its broker's calls."""

from typing import TYPE_CHECKING

from benzene_hosting.oneway.batches import BatchFailed, BatchSource
from benzene_hosting.oneway.envelopes import embed_headers, open_envelope
from benzene_hosting.oneway.mount import NotOurs, OneWay, failure_reason
from benzene_hosting.oneway.refusals import DeadLetterRefused, try_dead_letter
from benzene_hosting.parts import lazy_exports

if TYPE_CHECKING:
    from benzene_hosting.oneway.consumer import Consumer
    from benzene_hosting.oneway.feeds import FeedHandler
    from benzene_hosting.oneway.queue_source import QueueSource
    from benzene_hosting.oneway.queues import QueueConsumer
    from benzene_hosting.oneway.streams import Partition, StreamConsumer
else:
    __getattr__ = lazy_exports(
        __name__,
        consumer=("Consumer",),
        feeds=("FeedHandler",),
        queue_source=("QueueSource",),
        queues=("QueueConsumer",),
        streams=("Partition", "StreamConsumer"),
    )

__all__ = [
    "BatchFailed",
    "BatchSource",
    "Consumer",
    "DeadLetterRefused",
    "FeedHandler",
    "NotOurs",
    "OneWay",
    "Partition",
    "QueueConsumer",
    "QueueSource",
    "StreamConsumer",
    "embed_headers",
    "failure_reason",
    "open_envelope",
    "try_dead_letter",
]
