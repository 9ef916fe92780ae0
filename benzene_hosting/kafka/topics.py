"""What librdkafka's consumer does not tell: that a topic is missing, or was deleted and created again."""

import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from benzene_hosting.kafka.options import matches

#: How long a request may take, and how long polling waits for one.
REQUEST_TIME = 5
_PATIENCE = 1
#: Listing every topic is costly on a large cluster.
_LISTING_INTERVAL = 15
#: From a cluster older than Kafka 2.8.
_NO_ID = "AAAAAAAAAAAAAAAAAAAAAA"
UNKNOWN_TOPIC = "UNKNOWN_TOPIC_OR_PART"
_UNREADABLE = (UNKNOWN_TOPIC, "TOPIC_AUTHORIZATION_FAILED", "TOPIC_EXCEPTION")


class TopicWatch:
    """Asks the cluster for each topic's id. A cluster that is slow to answer, or has no ids, holds nothing up.

    Every request for metadata goes through this admin client. Made on the consumer from inside a rebalance
    callback, one would have confluent-kafka abort the process at its next callback.
    """

    def __init__(self, admin: AdminClient, subscriptions: Collection[str]) -> None:
        #: The id of each topic when this client first read it. Its offsets belong to that id.
        self.ids: dict[str, str] = {}
        #: The topics that have another id since, each with the new one.
        self.recreated: dict[str, str] = {}
        self._admin = admin
        self._names = {each for each in subscriptions if each[:1] != "^"}
        self._patterns = set(subscriptions) - self._names
        self._unreadable: dict[str, str] = {}
        self._unmatched: set[str] = set()
        self._answers: dict[str, Future[Any]] = {}
        self._answers_promptly = True
        self._asked_at = self._answered_at = self._listed_at = float("-inf")

    @property
    def missing(self) -> dict[str, str]:
        """Each topic or pattern that gives nothing to read, with Kafka's error."""
        return self._unreadable | dict.fromkeys(self._unmatched, UNKNOWN_TOPIC)

    @property
    def is_answered(self) -> bool:
        """Whether the cluster has answered lately."""
        return time.monotonic() - self._answered_at < REQUEST_TIME

    def refresh(self, assigned: Collection[str], max_age: float) -> None:
        """Ask again if the last request is this many seconds old, and read an answer that has come."""
        if not self._answers and time.monotonic() - self._asked_at >= max_age:
            self._asked_at = time.monotonic()
            self._admin.poll(0)  # Serves its log and its OAuth callback.
            if names := self._names.union(assigned, self.ids):
                topics = TopicCollection([*names])
                self._answers = self._admin.describe_topics(topics, request_timeout=REQUEST_TIME)
                if self._answers_promptly:
                    self._answers_promptly = not wait(self._answers.values(), _PATIENCE).not_done
        if all(answer.done() for answer in self._answers.values()):
            self._read_answers(self._names.union(assigned))

    def check_patterns(self, assigned: Collection[str]) -> None:
        idle = _without_match(self._patterns, assigned)
        self._unmatched &= idle
        if idle and (listing := self.list_if_due()) is not None:
            self._unmatched = _without_match(idle, listing)

    def list_if_due(self) -> dict[str, int] | None:
        if time.monotonic() - self._listed_at > _LISTING_INTERVAL:
            self._listed_at = time.monotonic()
            with suppress(KafkaException):
                return self.list_all(_PATIENCE)
        return None

    def list_all(self, timeout: float) -> dict[str, int]:
        """Every topic, with its number of partitions."""
        topics = self._admin.list_topics(timeout=timeout).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def cluster_id(self) -> str:
        with suppress(KafkaException):
            return self._admin.cluster_id(timeout=_PATIENCE) or ""
        return ""

    def close(self) -> None:
        del self._admin  # The poller destroys the client by dropping the last reference.

    def _read_answers(self, wanted: set[str]) -> None:
        answers, self._answers = self._answers, {}
        for topic, answer in answers.items():
            if (error := answer.exception()) is None:
                self._answered_at = time.monotonic()
                self._answers_promptly = self._answered_at - self._asked_at < _PATIENCE
                self._unreadable.pop(topic, None)
                topic_id = str(answer.result().topic_id)
                if topic_id != _NO_ID and self.ids.setdefault(topic, topic_id) != topic_id:
                    self.recreated[topic] = topic_id
            elif isinstance(error, KafkaException) and error.args[0].name() in _UNREADABLE:
                self._unreadable[topic] = error.args[0].name()
        # A pattern's topics may come and go.
        for topic in self._unreadable.keys() - wanted:
            del self._unreadable[topic]
            self.ids.pop(topic, None)


def _without_match(patterns: set[str], topics: Collection[str]) -> set[str]:
    return {pattern for pattern in patterns if not any(matches(pattern, topic) for topic in topics)}
