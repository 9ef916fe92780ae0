"""A consumer's settings, as librdkafka and our own polling need them."""

from collections.abc import Mapping
from typing import Any, Literal

from confluent_kafka import Consumer

from benzene_hosting.kafka.clients import check_settings
from benzene_hosting.kafka.offsets import StartPolicy
from benzene_hosting.parts import Part

#: How long a member that is leaving waits for a rebalance to end, so that it can commit.
LAST_COMMIT_TIME = 5

_DEFAULTS = {
    # librdkafka commits, on a timer, only what we have stored.
    "enable.auto.offset.store": False,
    "statistics.interval.ms": 1000,
    "max.poll.interval.ms": 300_000,
    # A small prefetch that refills promptly keeps memory flat behind a backlog.
    "queued.min.messages": 10_000,
    "queued.max.messages.kbytes": 4096,
    "fetch.queue.backoff.ms": 10,
    # A resumed partition waits for the fetch that is under way.
    "fetch.wait.max.ms": 100,
}
_RESETS: dict[str, Literal["latest", "error"]] = {
    "latest": "latest",
    "largest": "latest",
    "end": "latest",
    "error": "error",
}
#: The consumer's client logs and reports already, and the admin client would only repeat it.
_NOT_FOR_ADMIN = ("debug", "error_cb", "throttle_cb")
_LONGEST_POLL_INTERVAL_MS = 86_400_000


class Membership:
    def __init__(
        self,
        mount: Part,
        topics: list[str],
        given: Mapping[str, Any],
        own: Mapping[str, Any],
        grace_period: float,
    ) -> None:
        """`given` are the user's client settings, and `own` those that come from the mount's options."""
        self.mount = mount
        self.topics = topics
        self.settings = settings = {**_DEFAULTS, **own, **given}
        is_classic = str(given.get("group.protocol", "classic")).lower() == "classic"
        if is_classic:
            # Under the default strategy, every rebalance would interrupt every partition of every member.
            settings.setdefault("partition.assignment.strategy", "cooperative-sticky")
        check_settings(Consumer, mount, settings)
        self.is_incremental = not is_classic or "cooperative" in settings["partition.assignment.strategy"]
        # A static member keeps its place when it stops.
        self.leaves_by_unsubscribing = is_classic and not given.get("group.instance.id")
        # Under KIP-848 the broker matches a pattern, and wants it to cover the whole name.
        self.subscriptions = [each if is_classic or each[:1] != "^" else f"^.*({each}).*" for each in topics]

        # librdkafka would also apply `latest` after a gap, and so skip the records that are left.
        self.start = StartPolicy(_RESETS.get(str(given.get("auto.offset.reset")).lower(), "earliest"))
        settings["auto.offset.reset"] = "error" if self.start.reset == "error" else "earliest"

        # Polling stops while a revoked partition's handler finishes, and that must not cost us our place.
        needed = min(round((grace_period + LAST_COMMIT_TIME) * 1000), _LONGEST_POLL_INTERVAL_MS)
        settings["max.poll.interval.ms"] = max(int(float(settings["max.poll.interval.ms"])), needed)

        self.admin_settings = {name: given[name] for name in given if name not in _NOT_FOR_ADMIN}
        self.admin_settings["log_level"] = 0
