"""Carries payloads between protobuf messages and a handler's types, by the proto3 JSON mapping.

protobuf's `json_format` works out each field's rules anew for each value. Here they are worked out once for
a message and a type, which also lets the type settle what JSON leaves open, such as an enum's spelling.
"""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from types import NoneType
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from pydantic_core import from_json, to_json

from benzene import PayloadError, Result, Serializer
from benzene.container.hints import class_of, name_of, union_members
from benzene.serialization import (
    Leaf,
    PerType,
    Place,
    TypeShape,
    emptied_iterators,
    has_fields,
    json_or_default,
    naming_of,
    reachable,
)
from benzene_hosting.grpc.bridge.enums import with_members
from benzene_hosting.grpc.bridge.pairing import Convert, Unfit, leaves_open
from benzene_hosting.grpc.bridge.reading import ReadPlan
from benzene_hosting.grpc.bridge.writing import WritePlan

__all__ = ["Bridge", "Unfit"]


class Bridge:
    """One message type. Asking for a reader or writer raises `Unfit` if the other type cannot be it."""

    def __init__(self, descriptor: Any, serializer: Serializer, *, lossless: bool = False) -> None:
        self.name: str = descriptor.full_name
        self.cls = GetMessageClass(descriptor)
        #: The types' fields that the message lacks. With `lossless`, writing one is an error.
        self.unpaired: list[str] = []
        self._descriptor = descriptor
        self._json = json_or_default(serializer)
        self._shape_of = partial(TypeShape, naming=naming_of(serializer))
        self._lossless = lossless
        self.reader = PerType(self._plan_reader).of
        self.writer = PerType(self._plan_writer).of

    def parse(self, data: bytes) -> Message | bytes:
        """The parsed message, or the bytes unchanged if they do not parse, for `read` to refuse."""
        try:
            return self.cls.FromString(data)
        except DecodeError:
            return data

    def read(self, message: Message | bytes, declared: Any) -> Any:
        """The message as the declared type. Raises `PayloadError`."""
        if isinstance(message, bytes) and isinstance(message := self.parse(message), bytes):
            raise PayloadError(Result.bad_request(f"The message is not a valid {self.name}."))
        return self.reader(declared)(message)

    def write(self, payload: Any, declared: Any) -> bytes:
        if type(payload) is not self.cls:
            if isinstance(payload, Message):
                raise Unfit(f"a {payload.DESCRIPTOR.full_name} is not a {self.name}")
            # Where the declared type leaves it open, only the payload's own can say what its enums are called.
            own = type(payload)
            is_other_record = own is not declared and has_fields(own)
            if is_other_record and (declared is Any or own in union_members(declared)):
                declared = own
            payload = self.cls() if payload is None else self.writer(declared)(payload)
        data: bytes = payload.SerializeToString()
        return data

    def _passes_through(self, declared: Any) -> bool:
        classes = [class_of(member) for member in union_members(declared) or (declared,)]
        messages = [cls for cls in classes if cls and issubclass(cls, Message)]
        if messages and not any(issubclass(self.cls, cls) for cls in messages):
            raise Unfit(f"{name_of(declared)} is another protobuf message than {self.name}")
        return bool(messages) or declared in (Any, object, NoneType)

    def _plan_reader(self, declared: Any) -> Convert:
        if self._passes_through(declared):
            return lambda message: message
        shape = self._shape_of(declared)
        plan = ReadPlan(forgiving=shape.forgiving)
        plain = plan.message(self._descriptor, shape.root)
        self.unpaired += plan.unpaired
        deserialize = self._json.deserialize

        def read(message: Message) -> Any:
            try:
                data = to_json(plain(message), inf_nan_mode="strings")
            except (ValueError, TypeError, KeyError, RecursionError, DecodeError, json_format.Error):
                reason = f"The {self.name} holds a time, a number or an Any that has no JSON form."
                raise PayloadError(Result.bad_request(reason)) from None
            return deserialize(data, declared)

        return read

    def _plan_writer(self, declared: Any) -> Callable[[Any], Message]:
        if self._passes_through(declared):
            declared = Any
        shape = self._shape_of(declared, writing=True)
        values = self._shape_of(declared, writing=True, as_python=True)
        plan = WritePlan(lossless=self._lossless)
        build = plan.instance(self._descriptor, shape.root, Place(values, [values.root]))
        self.unpaired += plan.unpaired
        serialize = self._json.serialize
        shapes = list(reachable(shape.root))
        is_open = any(map(leaves_open, shapes))
        # A Decimal is written as a bare number, and must reach a string field with all its digits.
        is_exact = is_open or any(isinstance(each, Leaf) and each.kind == "decimal" for each in shapes)
        parse = partial(json.loads, parse_float=Decimal) if is_exact else from_json
        if not is_open:
            return lambda payload: build(parse(serialize(payload, declared)))

        def write(payload: Any) -> Message:
            token = emptied_iterators.set({})
            try:
                return build(with_members(parse(serialize(payload, declared)), payload, self._descriptor))
            finally:
                emptied_iterators.reset(token)

        return write
