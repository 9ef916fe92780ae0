"""Copies of the messages that a stopping worker gives back to a quorum queue whose delivery limit may be 0.

The worker will not be there to see them come back. So the copies wait in a queue that all workers share, and the
next worker to get a redelivery deletes it. If none does, they expire into the backup queue.
"""

from typing import Any

from aiormq import Channel
from pamqp.commands import Basic

from benzene_hosting.rabbitmq.declaring import declare_unlimited_queue
from benzene_hosting.rabbitmq.redelivery import has_redelivered
from benzene_hosting.rabbitmq.settings import ConsumerSettings


async def declare_returned(channel: Channel, mount: ConsumerSettings) -> bool:
    """Make the queue, and say whether it is needed."""
    await declare_unlimited_queue(channel, mount.backup_queue, "quorum")
    arguments: dict[str, Any] = {
        "x-queue-type": "classic",
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": mount.backup_queue,
    }
    await channel.queue_declare(mount.returned_queue, durable=True, arguments=arguments)
    # Only now, so that a worker that announces a redelivery any later finds the queue.
    if is_needless := await has_redelivered(channel, mount):
        await channel.queue_delete(mount.returned_queue)
    return not is_needless


async def add_returned(
    channel: Channel, mount: ConsumerSettings, body: bytes, properties: Basic.Properties
) -> None:
    """Publish without `mandatory`: if another worker has deleted the queue, the copy is not needed."""
    # On the message, because the broker refuses workers that declare a queue with different times.
    properties.expiration = str(int(1000 * mount.consumer_timeout))
    await channel.basic_publish(body, routing_key=mount.returned_queue, properties=properties)
