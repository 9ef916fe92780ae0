from uuid import UUID

from pydantic import BaseModel

from benchmarks.everyday import shop
from benchmarks.everyday.shop import EVERYDAY, Audit, Cache, Events, Locks, State, UnitOfWork
from benzene import Result, message
from benzene_hosting import Startup
from benzene_hosting.http import Http, HttpRoute, asgi_app, http_endpoint


class Page(BaseModel):
    state: State
    offset: int
    limit: int


def noting(header, as_class=False):
    async def note(context, next):
        context.items[header] = context.headers.get(header)
        await next()

    class Note:
        async def handle(self, context, next):
            context.items[header] = context.headers.get(header)
            await next()

    return Note if as_class else note


def startup(shape):
    NewOrder, Order, Orders = shape.models

    @message("order:get")
    @http_endpoint("GET", "/orders/{id}")
    async def get(id: UUID, orders: Orders) -> Result[Order]:
        return Result.ok(order) if (order := orders.find(id)) else Result.not_found("No such order.")

    @message("order:get-plain")
    @http_endpoint("GET", "/plain/{id}")
    def get_plain(id: UUID, orders: Orders) -> Result[Order]:
        return Result.ok(orders.find(id))

    @message("order:list")
    @http_endpoint("GET", "/orders")
    async def page(request: Page, orders: Orders) -> Result[list[Order]]:
        return Result.ok(orders.page(request.state, request.offset, request.limit))

    @message("order:create")
    @http_endpoint("POST", "/orders")
    async def create(request: NewOrder, orders: Orders) -> Result[Order]:
        return Result.created(orders.add(request))

    @message("order:get-busy")
    @http_endpoint("GET", "/busy/{id}")
    async def get_busy(
        id: UUID, orders: Orders, audit: Audit, cache: Cache, events: Events, locks: Locks
    ) -> Result[Order]:
        return Result.ok(orders.find(id))

    class ShopStartup(Startup):
        def configure_services(self, services, config):
            services.add_scoped(UnitOfWork, shape.work)
            services.add_scoped(Orders)
            services.add_scoped(Audit, shop.audit)
            services.add_scoped(Cache, shop.cache)
            services.add_scoped(Events, shop.events)
            services.add_scoped(Locks, shop.locks)

        def configure(self, app, config):
            for header in shape.headers:
                app.use(noting(header, shape.class_middleware))
            app.add_handlers(get, get_plain, page, create, get_busy)
            for path in shape.paths:
                app.add_endpoint(HttpRoute("GET", path, "order:get"))
            app.mount(Http())

    return ShopStartup


ShopStartup = startup(EVERYDAY)


def make_app(shape=EVERYDAY):
    return asgi_app(startup(shape))
