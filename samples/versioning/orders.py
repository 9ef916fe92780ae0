"""`order:create` behaves differently in each version, so each has a handler."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from benzene import Result, message
from benzene_hosting.http import http_endpoint


@dataclass
class CreateOrderV1:
    customer_name: str
    quantity: int


@dataclass
class OrderV1:
    summary: str


@dataclass
class CreateOrderV2:
    first_name: str
    last_name: str
    quantity: Annotated[int, Field(ge=0, le=1_000_000)]
    unit_price: Annotated[Decimal, Field(ge=0, le=1_000_000)]


@dataclass
class OrderV2:
    customer_name: str
    total: Decimal


# Callers from before there were versions send none, so the oldest is the default.
@message("order:create", "v1", default=True)
@http_endpoint("POST", "/orders")
@http_endpoint("POST", "/{version}/orders")
async def create_order_v1(request: CreateOrderV1) -> Result[OrderV1]:
    return Result.created(OrderV1(f"{request.quantity} for {request.customer_name}"))


@message("order:create", "v2")
@http_endpoint("POST", "/orders")
@http_endpoint("POST", "/{version}/orders")
async def create_order_v2(request: CreateOrderV2) -> Result[OrderV2]:
    name = f"{request.first_name} {request.last_name}"
    return Result.created(OrderV2(name, request.quantity * request.unit_price))
