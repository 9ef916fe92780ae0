"""Azure: the Functions host, and workers and senders for its messaging and storage services."""

from typing import TYPE_CHECKING

from benzene_hosting.parts import lazy_exports

if TYPE_CHECKING:
    from benzene_hosting.azure.connections import Connection, TokenCredential
    from benzene_hosting.azure.cosmos import CosmosChangeFeed
    from benzene_hosting.azure.entities import dead_letter
    from benzene_hosting.azure.event_grid_trigger import EventGridTrigger
    from benzene_hosting.azure.event_hubs import EventHubConsumer
    from benzene_hosting.azure.event_hubs_settings import BlobCheckpoints
    from benzene_hosting.azure.functions import AzureFunctions, function_app
    from benzene_hosting.azure.http_senders import EventGridSender, QueueStorageSender
    from benzene_hosting.azure.http_trigger import HttpTrigger
    from benzene_hosting.azure.queue_storage import QueueStorageConsumer
    from benzene_hosting.azure.retried_triggers import (
        CosmosTrigger,
        EventHubTrigger,
        KafkaTrigger,
        TimerTrigger,
    )
    from benzene_hosting.azure.senders import EventHubSender, ServiceBusSender
    from benzene_hosting.azure.service_bus import ServiceBusConsumer
    from benzene_hosting.azure.service_bus_trigger import ServiceBusTrigger
    from benzene_hosting.azure.storage_triggers import BlobTrigger, QueueStorageTrigger
    from benzene_hosting.claim_check.blob import BlobClaimStore
    from benzene_hosting.idempotency.cosmos import CosmosIdempotencyStore
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "BlobClaimStore": "benzene_hosting.claim_check",
            "CosmosIdempotencyStore": "benzene_hosting.idempotency",
        },
        connections=("Connection", "TokenCredential"),
        cosmos=("CosmosChangeFeed",),
        entities=("dead_letter",),
        event_grid_trigger=("EventGridTrigger",),
        event_hubs=("EventHubConsumer",),
        event_hubs_settings=("BlobCheckpoints",),
        functions=("AzureFunctions", "function_app"),
        http_senders=("EventGridSender", "QueueStorageSender"),
        http_trigger=("HttpTrigger",),
        queue_storage=("QueueStorageConsumer",),
        retried_triggers=("CosmosTrigger", "EventHubTrigger", "KafkaTrigger", "TimerTrigger"),
        senders=("EventHubSender", "ServiceBusSender"),
        service_bus=("ServiceBusConsumer",),
        service_bus_trigger=("ServiceBusTrigger",),
        storage_triggers=("BlobTrigger", "QueueStorageTrigger"),
    )

__all__ = [
    "AzureFunctions",
    "BlobCheckpoints",
    "BlobClaimStore",
    "BlobTrigger",
    "Connection",
    "CosmosChangeFeed",
    "CosmosIdempotencyStore",
    "CosmosTrigger",
    "EventGridSender",
    "EventGridTrigger",
    "EventHubConsumer",
    "EventHubSender",
    "EventHubTrigger",
    "HttpTrigger",
    "KafkaTrigger",
    "QueueStorageConsumer",
    "QueueStorageSender",
    "QueueStorageTrigger",
    "ServiceBusConsumer",
    "ServiceBusSender",
    "ServiceBusTrigger",
    "TimerTrigger",
    "TokenCredential",
    "dead_letter",
    "function_app",
]
