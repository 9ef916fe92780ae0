"""What the consumer and the sender share: the cluster's address, librdkafka's settings and topic names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import lru_cache
from typing import Any, ClassVar

from benzene import StartupError
from benzene_hosting.parts import Part

_FORBIDDEN = re.compile(r"[^A-Za-z0-9._-]")
#: The settings whose real names have an underscore.
_UNDERSCORED = re.compile(r"[a-z_]+_cb|log_level|on_commit")


class KafkaOptions(Part):
    #: Required. `host:port`, or several with commas.
    bootstrap_servers: str = ""
    #: Any of librdkafka's settings, such as `security.protocol`. An unknown name or a bad value fails
    #: start-up.
    client_settings: dict[str, Any] = field(default_factory=dict)

    transport: ClassVar[str] = "kafka"
    needs: ClassVar[tuple[str, ...]] = ("confluent_kafka",)
    extra: ClassVar[str] = "kafka"

    def given_settings(self, reserved: Mapping[str, str]) -> dict[str, Any]:
        """The user's settings by librdkafka's names. `reserved` says why each of some may not be given."""
        given = dict(_flattened(self.client_settings))
        reserved = {
            "bootstrap.servers": "set bootstrap_servers",
            "metadata.broker.list": "set bootstrap_servers",
            "logger": "librdkafka's lines go to the application's log",
            **reserved,
        }
        if refused := [name for name in reserved if name in given]:
            raise StartupError(
                *(f"Remove {name} from {self.section}:client_settings: {reserved[name]}." for name in refused)
            )
        return {"bootstrap.servers": self.bootstrap_servers, **given}

    def producer_settings(self, given: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        """Settings under which a delivery report means that the brokers have the record."""
        acks = str(given.get("acks", given.get("request.required.acks", "all"))).lower()
        if acks == "0":
            raise StartupError(
                f"Remove acks=0 from {self.section}:client_settings: the broker would confirm nothing."
            )
        return {
            "enable.idempotence": acks in ("all", "-1"),
            # Each send waits for its confirmation, so lingering to fill a batch would only slow it.
            "linger.ms": 0,
            # A record whose send has timed out must not turn up minutes later.
            "message.timeout.ms": max(1, round(timeout * 1000)),
            # librdkafka waits this long for an unknown topic to appear, and the send must outlast that.
            "topic.metadata.propagation.max.ms": min(30_000, round(timeout * 1000 / 3)),
            **given,
        }


@lru_cache(1024)
def kafka_topic(name: str) -> str:
    """A name that Kafka allows: `order:create` becomes `order.create`."""
    return _FORBIDDEN.sub(".", name)


def matches(subscription: str, topic: str) -> bool:
    """Whether an entry of `topics`, which is a name or a pattern, covers a topic."""
    return bool(re.search(subscription, topic)) if subscription[:1] == "^" else subscription == topic


def overlap(one: str, other: str) -> bool:
    """Whether two entries of `topics` are known to cover one topic. Of two patterns, that cannot always be told."""
    examples = (re.sub(r"[$*+?^\\]", "", each) for each in (one, other))
    return one == other or any(matches(one, name) and matches(other, name) for name in examples)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A variable's name cannot hold a dot, so `SASL_PASSWORD`, `SASL__PASSWORD` and `SaslPassword` serve too."""
    for key, value in settings.items():
        name = prefix + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", key.strip()).lower()
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")
        elif value is not None:
            yield name if _UNDERSCORED.fullmatch(name) else re.sub(r"[_:]+", ".", name), value
