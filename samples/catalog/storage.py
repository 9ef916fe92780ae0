"""Products in SQL. A photo is in its product's row, so the two commit together."""

from collections.abc import AsyncIterator

from pydantic import BaseModel
from sqlalchemy import Column, Integer, LargeBinary, MetaData, String, Table, func, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine
from sqlalchemy.schema import CreateTable

from samples.catalog.settings import CatalogSettings

products = Table(
    "products",
    MetaData(),
    Column("id", Integer, primary_key=True),
    Column("name", String(80), nullable=False),
    Column("stock", Integer, nullable=False),
    Column("photo", LargeBinary),
)
listing = select(products.c["id", "name", "stock"], products.c.photo.is_not(None).label("has_photo"))


class Product(BaseModel):
    id: int
    name: str
    stock: int
    has_photo: bool


class Page(BaseModel):
    products: list[Product]
    total: int
    has_more: bool


async def open_database(settings: CatalogSettings) -> AsyncIterator[AsyncEngine]:
    engine = create_async_engine(settings.connection_string, hide_parameters=True)
    try:
        async with engine.begin() as connection:
            await connection.execute(CreateTable(products, if_not_exists=True))
        yield engine
    finally:
        await engine.dispose()


class ProductStore:
    def __init__(self, connection: AsyncConnection, settings: CatalogSettings) -> None:
        self._connection = connection
        self._page_size = settings.page_size

    async def add(self, name: str, stock: int, photo: bytes | None) -> None:
        await self._connection.execute(products.insert().values(name=name, stock=stock, photo=photo))

    async def photo(self, id: int) -> bytes | None:
        return await self._connection.scalar(select(products.c.photo).where(products.c.id == id))

    async def search(self, text: str, page: int) -> Page:
        """The newest come first."""
        named, size = products.c.name.icontains(text, autoescape=True), self._page_size
        total = await self._connection.scalar(select(func.count()).where(named))
        query = listing.where(named).order_by(products.c.id.desc()).offset((page - 1) * size).limit(size)
        found = [Product(**row) for row in (await self._connection.execute(query)).mappings()]
        return Page(products=found, total=total, has_more=page * size < total)

    async def all(self) -> AsyncIterator[Product]:
        """Reads in batches, because a cursor left open for a slow download would block SQLite's writers."""
        batch, last = listing.order_by(products.c.id).limit(500), 0
        while rows := (await self._connection.execute(batch.where(products.c.id > last))).all():
            for row in rows:
                yield Product(**row._asdict())
            last = rows[-1].id
