"""What an operator is shown of a value, or of an error, that holds a credential."""

import random

import pytest
from pydantic import BaseModel

from benzene_hosting.console import ConsolePage
from benzene_hosting.testing import TestHost
from tests.console.test_pages import DEVELOPMENT, read
from tests.support import startup


class Shop(BaseModel):
    places: list[str]


async def settings_page(*places):
    application = startup(services=lambda services: services.add_settings(Shop, section="shop"))
    async with TestHost(application, config=DEVELOPMENT | {"shop:places": list(places)}) as test:
        return await read(test, "settings", find="shop:places")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("postgresql://app:hunter2@db/orders", "postgresql://***@db/***"),
        ("jdbc:postgresql://app:hunter2@db", "jdbc:postgresql://***@db"),
        (" amqp://app:hunter2@broker/", " amqp://***@broker/"),
        ("Endpoint=https://app:hunter2@shop.test", "Endpoint=https://***@shop.test"),
        ("https://shop.test?to=a@b&code=hunter2", "https://***"),
        ("https://shop.test/a@hunter2", "https://***"),
        ("redis://cache:6379,password=hunter2", "***"),
        ("sv=2024&sig=hunter2", "***"),
        ("app:hunter2@tcp(db:3306)/orders", "***"),
        ("app:hunter2@10.0.0.1", "***"),
        ("Authorization: Bearer hunter2", "***"),
        ('{"type": "account", "private_key": "hunter2"}', "***"),
        ("-----BEGIN RSA PRIVATE KEY-----\nhunter2", "***"),
        ("order:create@v2", "order:create@v2"),
    ],
)
async def test_a_credential_in_an_address_is_masked(value, shown):
    page = await settings_page(value)
    assert shown in page and "hunter2" not in page


async def test_no_address_shows_its_user_path_or_query():
    rng = random.Random(1)

    def secret():
        return "".join(rng.choices(["hunter2", *"@:/?#=&;, "], [5] + [1] * 10, k=rng.randrange(6)))

    def address():
        start = rng.choice(["", " ", "jdbc:", "url=", "a://b,"])
        return f"{start}x://{rng.choice(['', secret() + '@'])}host{rng.choice('/?#')}{secret()}"

    page = await settings_page("visible", *(address() for _ in range(500)))
    assert "visible" in page and "hunter2" not in page


async def test_an_error_is_masked_word_by_word():
    async def show(visit):
        raise OSError("https://shop.test/a?code=hunter2 refused password=hunter2 twice")

    page = ConsolePage("Health", show)
    application = startup(services=lambda services: services.add_instance(ConsolePage, page))
    async with TestHost(application, config=DEVELOPMENT) as test:
        reply = await test.http.get("/benzene/console/health")
    assert "OSError: https://shop.test/*** refused *** twice" in reply.text
