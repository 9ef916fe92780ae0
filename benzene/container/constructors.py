"""Builds what a plain `def` handler needs in as few trips to its thread as possible."""

from typing import Any

from benzene.container.node import UNBUILT, Lifetime, Node
from benzene.container.scope import ServiceScope

#: Holds an object once it has been built.
_Slot = list[Any]


class Constructors:
    """The plain constructors that are yet to run. A trip costs more than all else in a quick request."""

    def __init__(self, scope: ServiceScope) -> None:
        self._scope = scope
        self._waiting: list[tuple[Node, list[_Slot], _Slot]] = []
        self._scoped: dict[Node, _Slot] = {}

    async def add(self, node: Node) -> _Slot:
        """Have the scope resolve a node, except for the constructors, which wait for `run`."""
        scope = self._scope
        if node in self._scoped:
            return self._scoped[node]
        is_built = node.value is not UNBUILT or node in scope.cache
        if is_built or not node.plain or node.lifetime is Lifetime.SINGLETON or node.provider.overridden:
            if self._waiting and node.dependencies and not is_built and scope.thread:
                await scope.thread.run(self.run)  # It may need their objects.
            return [await scope.resolve(node)]
        slot: _Slot = []
        self._waiting.append((node, [await self.add(each) for each in node.dependencies], slot))
        if node.scoped:
            self._scoped[node] = slot
        return slot

    def run(self) -> None:
        """Call it on the scope's thread."""
        for node, arguments, slot in self._waiting:
            slot.append(self._scope.construct(node, [each[0] for each in arguments]))
        self._waiting.clear()
