"""The group's offsets: where an assigned partition starts, and how one is handed to its next owner.

librdkafka commits what has been stored, on a timer. The first and last commit of a partition are made here.
Each commit's metadata names the topic by its id, so that an offset is never applied to a later topic of the
same name. It also says whether the owner has let go, so that the next one can wait for a commit that is late.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from benzene.logs import log
from benzene_hosting.kafka.topics import REQUEST_TIME, TopicWatch

#: A topic and a partition number.
Key = tuple[str, int]

#: The first word of a commit's metadata, with the version of its format.
_FORMAT = "benzene/1"

#: The errors that end when the group, or its coordinator, has settled.
_TRANSIENT = (
    "REBALANCE_IN_PROGRESS",
    "ILLEGAL_GENERATION",
    "STALE_MEMBER_EPOCH",
    "UNKNOWN_MEMBER_ID",
    "COORDINATOR_LOAD_IN_PROGRESS",
    "NOT_COORDINATOR",
    "COORDINATOR_NOT_AVAILABLE",
    "_WAIT_COORD",
    "_TIMED_OUT",
)


class Position(NamedTuple):
    offset: int
    leader_epoch: int | None = None


@dataclass
class StartPolicy:
    """Where a partition starts if the group has no offset for it. It outlives the mount's clients."""

    reset: Literal["earliest", "latest", "error"]
    #: Under `latest`, how many partitions each topic had at start-up. Any other is new, and is read whole.
    known: dict[str, int] | None = None
    #: The same, as the group's commits tell it. They go back to before this process started.
    inherited: dict[str, int] = field(default_factory=dict)

    @property
    def needs_listing(self) -> bool:
        return self.reset == "latest" and self.known is None

    def forget(self, topic: str) -> None:
        self.inherited.pop(topic, None)
        if self.known:
            self.known.pop(topic, None)

    def inherit(self, commits: Iterable[TopicPartition]) -> None:
        for commit in commits:
            if self.reset == "latest" and (count := _Metadata.of(commit).first_partitions).isdecimal():
                self.inherited[commit.topic] = min(int(count), self.inherited.get(commit.topic, int(count)))

    def first_partitions(self, topic: str) -> int | None:
        """How many partitions the topic had when the group began to read it, if that is known."""
        if self.known is None:
            return self.inherited.get(topic)
        listed = self.known.get(topic, 0)
        return min(listed, self.inherited.get(topic, listed))

    def end_of(self, key: Key) -> int:
        return OFFSET_END if key[1] < (self.first_partitions(key[0]) or 0) else OFFSET_BEGINNING


class _Metadata(NamedTuple):
    """A commit's metadata. Tools that mirror a group copy it to a cluster where the topic has another id."""

    cluster: str = ""
    topic_id: str = ""
    #: "held" while a member owns the partition, and "released" in its last commit.
    state: str = ""
    #: `StartPolicy.first_partitions`, under `latest`.
    first_partitions: str = ""

    @classmethod
    def of(cls, commit: TopicPartition) -> "_Metadata":
        words = (commit.metadata or "").split(" ")
        return cls(*words[1:]) if words[0] == _FORMAT and len(words) == 1 + len(cls._fields) else cls()

    def __str__(self) -> str:
        return " ".join((_FORMAT, *self))


class Offsets:
    def __init__(
        self,
        client: Consumer,
        topics: TopicWatch,
        policy: StartPolicy,
        on_commit: Callable[[KafkaError | None], None],
    ) -> None:
        self._client = client
        self._topics = topics
        self._policy = policy
        self._on_commit = on_commit
        self._cluster = ""
        #: The offset that was last stored for each assigned partition.
        self._stored: dict[Key, int] = {}
        #: The last commits of partitions that we have given up, until the group has taken them.
        self.owed: dict[Key, TopicPartition] = {}

    def acquire(self, keys: Collection[Key], *, wait_for_owner: bool) -> dict[Key, Position | None]:
        """Find and commit where partitions start; `None` leaves that to librdkafka.

        A partition that is left out must be asked for again. That includes all of them while the group
        refuses commits: if it is rebalancing, the last owner's commit may be among those that it has refused.
        """
        self.commit_owed()
        # A topic that was created again is left to the next client.
        keys = [key for key in keys if key not in self.owed and key[0] not in self._topics.recreated]
        if not keys or (commits := self._committed(keys)) is None:
            return {}
        self._cluster = self._cluster or self._topics.cluster_id()
        self._policy.inherit(commits)
        free = [each for each in commits if not (wait_for_owner and _Metadata.of(each).state == "held")]
        starts = self._first_positions([key_of(each) for each in free if each.offset < 0])
        starts |= {key_of(each): self._resume_at(each) for each in free if each.offset >= 0}
        known = {key: position for key, position in starts.items() if position is not None}
        if self._commit(self._to_commit(known, "held")):
            return {}
        self._stored.update((key, position.offset) for key, position in known.items())
        return starts

    def store(self, positions: Mapping[Key, Position]) -> None:
        """Give progress to librdkafka's next commit."""
        if not positions:
            return
        offsets = self._to_commit(positions, "held")
        # When a log has been cut short, its offset goes back, and librdkafka's own commits never do.
        if earlier := [each for each in offsets if each.offset < self._stored.get(key_of(each), 0)]:
            self._commit(earlier)
        self._stored.update((key, position.offset) for key, position in positions.items())
        self._store(offsets)

    def release(self, positions: Mapping[Key, Position], *, lost: bool = False) -> None:
        """Make the partitions' last commit. If the group refuses it, or has dropped us, it stays owed."""
        recreated = self._topics.recreated
        last = self._to_commit(
            {key: at for key, at in positions.items() if key[0] not in recreated}, "released"
        )
        last += (
            TopicPartition(topic, number, 0, self._metadata(topic, recreated, "released"))
            for topic, number in positions
            if topic in recreated
        )
        for key in positions:
            self._stored.pop(key, None)
        if not lost:
            self.commit_owed()
            self._store(last)  # librdkafka commits once more as it lets go.
        if lost or self._commit(last):
            self.owed.update((key_of(each), each) for each in last)

    def commit_owed(self) -> None:
        if not self.owed or (commits := self._committed(self.owed)) is None:
            return
        due = [self.owed[key_of(each)] for each in commits if _follows(self.owed[key_of(each)], each)]
        self.owed = {key_of(each): each for each in due} if self._commit(due) else {}

    def _resume_at(self, commit: TopicPartition) -> Position:
        metadata = _Metadata.of(commit)
        has_id = metadata.topic_id and metadata.cluster and metadata.cluster == self._cluster
        # If the cluster has not told the id yet, the watch will compare this one with its answer.
        if has_id and self._topics.ids.setdefault(commit.topic, metadata.topic_id) != metadata.topic_id:
            return Position(0)
        return Position(commit.offset, commit.leader_epoch)

    def _first_positions(self, keys: list[Key]) -> dict[Key, Position | None]:
        # librdkafka cannot stand in for `latest`, because it is set to start at the earliest.
        starts: dict[Key, Position | None] = {} if self._policy.reset == "latest" else dict.fromkeys(keys)
        if keys and self._policy.reset != "error":
            with suppress(KafkaException):
                if self._policy.reset == "latest":
                    self._learn_which_are_new(keys)
                ends = [TopicPartition(*key, self._policy.end_of(key)) for key in keys]
                for each in self._client.offsets_for_times(ends, REQUEST_TIME):
                    if not each.error and each.offset >= 0:
                        starts[key_of(each)] = Position(each.offset)
        return starts

    def _learn_which_are_new(self, keys: list[Key]) -> None:
        if self._policy.needs_listing:
            self._policy.known = self._topics.list_all(REQUEST_TIME)
        # A partition is no newer than the ones after it, so its commit can show that they were added.
        highest = dict(sorted(keys))
        older = [TopicPartition(topic, n) for topic, number in highest.items() for n in range(number + 1)]
        self._policy.inherit(self._client.committed(older, REQUEST_TIME))

    def _to_commit(self, positions: Mapping[Key, Position], state: str) -> list[TopicPartition]:
        topics = {topic for topic, _ in positions}
        metadata = {topic: self._metadata(topic, self._topics.ids, state) for topic in topics}
        return [located(key, position, metadata[key[0]]) for key, position in positions.items()]

    def _metadata(self, topic: str, ids: Mapping[str, str], state: str) -> str:
        count = self._policy.first_partitions(topic)
        return str(_Metadata(self._cluster, ids.get(topic, ""), state, "" if count is None else str(count)))

    def _committed(self, keys: Iterable[Key]) -> list[TopicPartition] | None:
        """The group's offsets, less any that it cannot tell; `None` if it does not answer for now."""
        try:
            commits = self._client.committed([TopicPartition(*key) for key in keys], REQUEST_TIME)
        except KafkaException as error:
            if error.args[0].name() in _TRANSIENT:
                return None
            raise
        return [each for each in commits if not each.error]

    def _store(self, offsets: list[TopicPartition]) -> None:
        try:
            if offsets:
                self._client.store_offsets(offsets=offsets)
        except KafkaException as error:
            log.warning("Offsets could not be stored, so messages may come again", error=error.args[0].name())

    def _commit(self, offsets: list[TopicPartition]) -> bool:
        """Commit now, and return whether that is worth trying again."""
        if not offsets:
            return False
        try:
            error = first_error(self._client.commit(offsets=offsets, asynchronous=False))
        except KafkaException as refusal:
            error = refusal.args[0]
        self._on_commit(error)
        return error is not None and error.name() in _TRANSIENT


def key_of(partition: TopicPartition) -> Key:
    return partition.topic, partition.partition


def located(key: Key, position: Position, metadata: str = "") -> TopicPartition:
    epoch = position.leader_epoch
    return TopicPartition(*key, position.offset, metadata, -1 if epoch is None else epoch)


def first_error(partitions: Iterable[TopicPartition]) -> KafkaError | None:
    return next((each.error for each in partitions if each.error), None)


def _follows(late: TopicPartition, current: TopicPartition) -> bool:
    """Whether a late commit still applies: no later owner has gone further, and nobody has reset the group."""
    if current.offset < 0:
        return True
    ours, theirs = _Metadata.of(late), _Metadata.of(current)
    return bool(theirs.state) and theirs.topic_id in ("", ours.topic_id) and current.offset <= late.offset
