"""Payload casts between versions of a topic, and the shortest chains of them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from benzene.container.hints import EMPTY, name_of
from benzene.container.signatures import Signature
from benzene.errors import StartupError


class Cast:
    def __init__(
        self, topic: str, from_version: str, to_version: str, function: Callable[[Any], Any]
    ) -> None:
        self.topic = topic
        self.from_version = from_version
        self.to_version = to_version
        self.function = function
        signature = Signature(function)
        required = [parameter for parameter in signature.parameters if parameter.default is EMPTY]
        if len(required) != 1 or EMPTY in (required[0].annotation, signature.returns):
            raise StartupError(f"{self} needs one annotated parameter and a return annotation.")
        if from_version == to_version:
            raise StartupError(f"{self} must lead to another version.")
        self.from_type = signature.evaluate(required[0].annotation)
        self.to_type = signature.evaluate(signature.returns)

    def __str__(self) -> str:
        versions = f"{self.from_version!r} to {self.to_version!r}"
        return f"The cast {name_of(self.function)} ({self.topic}, {versions})"


def chains(first: Iterable[Cast], casts: Sequence[Cast]) -> Iterator[tuple[Cast, ...]]:
    """The shortest chain to each cast that follows on from one of `first`; shorter and earlier ones first."""
    waiting: deque[tuple[Cast, ...]] = deque((cast,) for cast in first)
    seen = {chain[0] for chain in waiting}
    while waiting:
        chain = waiting.popleft()
        yield chain
        for cast in casts:
            follows = (cast.from_version, cast.from_type) == (chain[-1].to_version, chain[-1].to_type)
            if follows and cast not in seen:
                seen.add(cast)
                waiting.append((*chain, cast))
