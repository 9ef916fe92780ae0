"""Attributes that are worked out when they are first read."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    lazy = cached_property
else:

    class lazy(cached_property):
        """For objects that are made for each message. Python 3.11's own takes a lock, and makes a `__dict__`."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            setattr(instance, self.attrname, value := self.func(instance))
            return value
