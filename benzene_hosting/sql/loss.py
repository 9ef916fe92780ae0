"""Turns a transaction that was silently rolled back into the invocation's failure."""

import re
from collections.abc import Callable
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from benzene.container import ServiceScope
from benzene.container.closing import Finaliser
from benzene.context import current_context

#: What to call, plain or async, just before a factory closes its connection and just after. Either may raise.
Checks = tuple[Callable[[], object], Callable[[], object]]

BROKEN = (
    "The transaction was rolled back after an error that was caught, so its work is not saved. Let the error "
    "propagate, or run the statement or the flush inside a savepoint, such as begin_nested()."
)
UNCOMMITTED = (
    "The connection or session was closed with changes that nothing had committed, so they are not saved. "
    "Have its factory commit."
)
DROPPED = (
    "A `with` block on the invocation's connection or session closed it with changes that nothing had committed, "
    "so they are not saved. Use it without the block. To discard changes, call rollback()."
)
#: What may come before a statement's first word.
COMMENTS = r"(?:\s|--[^\n]*|/\*.*?\*/)*+"
is_commit = re.compile(rf"{COMMENTS}(?:commit|end|prepare\s+transaction)\b", re.I | re.S).match
_listeners: WeakValueDictionary[int, WeakSet[Any]] = WeakValueDictionary()


def listeners_of(connection: object) -> WeakSet[Any]:
    """A driver has room for one callback, which must serve every scope that shares the connection."""
    return _listeners.setdefault(id(connection), WeakSet())


def on_success(check: Callable[[], object]) -> Finaliser:
    return Finaliser(lambda kind, failure, traceback: None if failure else check(), takes_outcome=True)


def fail_if(lost: object, reason: str) -> None:
    if lost:
        raise RuntimeError(reason)


#: Among a scope's finalisers once it has lost a transaction.
LOSS = on_success(lambda: fail_if(True, BROKEN))


def report_loss(owner: int) -> None:
    """Raise, unless the handler of the scope with this id is still running. In that case fail it if it succeeds.

    The handler may be on its way out of a `begin()` block with a failed result, which an exception would replace.
    """
    scope = context.scope if (context := current_context.get()) else None
    if not isinstance(scope, ServiceScope) or id(scope) != owner or scope.closed or scope.context is None:
        raise RuntimeError(BROKEN)
    scope.finalisers.append(LOSS)
