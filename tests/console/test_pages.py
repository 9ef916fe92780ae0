"""What the console's pages show."""

import html
import re
from contextlib import asynccontextmanager
from html.parser import HTMLParser

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from benzene import HealthReport, IdGenerator, MessageSender, Result
from benzene_hosting import HostBuilder
from benzene_hosting.console import ConsolePage
from benzene_hosting.http import EnvelopeSender, Http
from benzene_hosting.memory import MemoryConsumer, MemorySender
from benzene_hosting.scheduling import Job, Scheduler
from benzene_hosting.testing import TestHost
from samples.checkout import CheckoutStartup
from tests.console.test_access import key
from tests.outbound.support import serving
from tests.servers import free_port, wait_until_async
from tests.support import startup

DEVELOPMENT = {"benzene:environment": "Development"}
PAGES = (
    "overview",
    "invocations",
    "outbox",
    "schedules",
    "sagas",
    "dead-letters",
    "health",
    "services",
    "settings",
)
MARKUP = "\"'></td></svg><script>alert(1)</script>"


def rows_of(page):
    rows = (re.findall(r"<td.*?>(.*?)</td>", row, re.S) for row in re.findall(r"<tr>(.*?)</tr>", page, re.S))
    return [[html.unescape(re.sub(r"<.*?>", "", cell)) for cell in row] for row in rows if row]


async def read(test, page, **query):
    reply = await test.http.get(f"/benzene/console/{page}", params=query)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(reply.text)
    assert reply.status_code == 200 and "script" not in tags
    return reply.text


async def act(test, action, *ids, **more):
    form, own = {"action": action, "id": ids, **more}, {"origin": "http://localhost"}
    reply = await test.http.post(
        "/benzene/console/dead-letters", data=form, headers=own, follow_redirects=True
    )
    return reply.text


async def tick(request: None) -> None: ...


@asynccontextmanager
async def checkout(tmp_path):
    def more(app):
        app.add_handler(tick, "tick").mount(
            Scheduler(Job("tick", cron="0 9 * * *", timezone="Europe/London"))
        )

    config = DEVELOPMENT | {"checkout:connection_string": f"sqlite+aiosqlite:///{tmp_path}/checkout.db"}
    async with TestHost(HostBuilder(CheckoutStartup).with_app(more), config=config) as test:
        yield test


async def order(test, id, card):
    await test.http.post("/checkouts", json={"id": id, "sku": "tea", "quantity": 1, "card": card})


async def test_each_page_has_its_place_and_the_root_leads_to_the_first(tmp_path):
    async with checkout(tmp_path) as test:
        for root in ("/benzene/console", "/benzene/console/"):
            reply = await test.http.get(root, follow_redirects=True)
            assert reply.url.path == "/benzene/console/overview"
        assert tuple(re.findall(r'<a href="([\w-]+)" aria-current', reply.text)) == PAGES
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert ["payment:list", "list_payments", "GET /payments"] in rows_of(reply.text)
        assert (await test.http.get("/benzene/console/other")).status_code == 404


async def test_the_outbox_sagas_and_schedules_show_no_content(tmp_path):
    async with checkout(tmp_path) as test:
        await order(test, "o-1", "slow")
        pages = {name: await read(test, name) for name in ("outbox", "sagas", "schedules", "invocations")}
    assert ["checkout:charged", "delayed"] in [row[1:3] for row in rows_of(pages["outbox"])]
    assert [row[0] for row in rows_of(pages["sagas"])] == ["o-1"]
    assert rows_of(pages["schedules"])[0][:3] == ["tick", "tick", "0 9 * * * Europe/London"]
    assert ["payment:charge", "accepted"] in [[row[1], row[3]] for row in rows_of(pages["invocations"])]
    assert not any("slow" in page for page in pages.values())


async def test_dead_letters_are_found_read_replayed_and_dropped_only_after_a_question(tmp_path):
    async with checkout(tmp_path) as test:
        for id in ("o-1", "o-2"):
            await order(test, id, "blocked")
        first, second = (row[1] for row in rows_of(await read(test, "dead-letters", find="BLOCKED")))
        assert rows_of(await read(test, "dead-letters", find="other")) == []
        assert '"id":"o-2"' in await read(test, "dead-letters", id=second)
        assert "Nothing was chosen" in await act(test, "Drop")
        assert "for good?" in await act(test, "Drop", first)
        assert len(rows_of(await read(test, "dead-letters"))) == 2
        assert "Done for 1 of 2" in await act(test, "Drop", first, "999", confirmed="yes")
        assert "on earlier pages" in await read(test, "dead-letters", skip=1)
        assert "no longer there" in await read(test, "dead-letters", id=first)
        assert "Done for 1 of 1" in await act(test, "Replay", second)


class Secrets(BaseModel):
    colour: str = "green"
    password: str = ""
    hidden: SecretStr = SecretStr("s3cret")


async def test_services_settings_and_health_with_secrets_masked():
    class OwnIds(IdGenerator):
        pass

    async def database() -> HealthReport:
        return HealthReport("failed", {"url": "postgresql://shop:s3cret@db/shop"})

    def services(services):
        services.add_settings(Secrets, section="shop")
        services.add_singleton(IdGenerator, OwnIds)

    application = startup(lambda app: app.add_health_check("database", database), services)
    async with TestHost(application, config=DEVELOPMENT | {"shop:password": "s3cret"}) as test:
        pages = {name: await read(test, name) for name in ("services", "settings", "health")}
        assert rows_of(await read(test, "settings", find="s3cret")) == []
    assert "IdGenerator" in [row[0] for row in rows_of(pages["services"])[:2] if "replacing" in row[4]]
    assert ["shop:password", '"***"'] in [row[:2] for row in rows_of(pages["settings"])]
    assert rows_of(pages["health"])[0][:2] == ["database", "failed"]
    assert not any("s3cret" in page for page in pages.values())


async def test_the_picture_has_peers_and_says_which_cannot_be_reached():
    def payments(app):
        app.add_handler(tick, "pay").add_handler(tick, MARKUP).declare_event("paid", dict)

    async with serving(payments) as url:

        def configure(app):
            app.add_handler(tick, "paid").route_outbound("*", to=EnvelopeSender(url=url)).mount(Http())

        peers = [
            url.removesuffix("/benzene/invoke"),
            f"http://ada:s3cret@127.0.0.1:{free_port()}",
            "nonsense",
        ]
        async with TestHost(
            startup(configure), config=DEVELOPMENT | {"benzene:console:peers": peers}
        ) as test:
            page = await read(test, "overview")
    lines = re.findall(r'class="line">(.*?)<', page)
    assert {"paid", "paid → tick", "pay"} < {*lines} and lines.count("cannot be reached") == 2
    assert "s3cret" not in page


async def test_many_rows_come_a_page_at_a_time_and_old_ones_are_forgotten():
    async with TestHost(startup(), config=DEVELOPMENT | {"benzene:console:recent": 250}) as test:
        for number in range(300):
            await test.invoke(f"topic-{number}")
        pages = [await read(test, "invocations", skip=skip) for skip in (0, 100, 200)]
        assert "on earlier pages" in await read(test, "invocations", skip=300)
    assert [row[1] for page in pages for row in rows_of(page)] == [f"topic-{n}" for n in range(299, 49, -1)]
    assert [">Next<" in page for page in pages] == [True, True, False]


async def test_a_page_that_fails_says_so_without_a_password():
    async def show(visit):
        raise ConnectionError("amqp://guest:s3cret@broker is down")

    def services(services):
        services.add_instance(ConsolePage, ConsolePage("Health", show))

    async with TestHost(startup(None, services), config=DEVELOPMENT) as test:
        reply = await test.http.get("/benzene/console/health")
    assert reply.status_code == 503 and "amqp://***@broker is down" in reply.text


@pytest.mark.slow
async def test_any_query_gets_a_page(tmp_path):
    names = st.sampled_from(["find", "skip", "after", "id", "kind", "source", "done", "of", MARKUP])
    texts = st.sampled_from(["0", "-1", "9" * 30, "²", "٣", "\x00", MARKUP, "outbox", "Checkout"])
    visits = []

    @settings(max_examples=150)
    @given(st.sampled_from(PAGES), st.dictionaries(names, texts | st.text(max_size=5), max_size=3))
    def gather(page, query):
        visits.append((page, query))

    gather()
    async with checkout(tmp_path) as test:
        await order(test, "1", "blocked")
        await test.invoke(f"{MARKUP}\ud800")
        for page, query in visits:
            await read(test, page, **query)


async def test_the_id_of_one_workers_dead_letter_drops_none_of_anothers():
    async def work(request: int) -> Result[None]:
        return Result.conflict("No.")

    def configure(app):
        app.add_handler(work, "work").mount(Http()).mount(MemoryConsumer(dead_letter_on=["conflict"]))
        app.route_outbound("work", to=MemorySender())

    ids = []
    for outcome in ("Nothing was chosen", "Done for 0 of 1"):
        origin = f"http://127.0.0.1:{(port := free_port())}"
        page = f"{origin}/benzene/console/dead-letters?source=memory_consumer"
        builder = HostBuilder(startup(configure)).with_config(DEVELOPMENT | {"benzene:http:port": port})
        async with builder.build("server") as host, httpx.AsyncClient(trust_env=False) as http:

            async def listed(page=page):
                return rows_of((await http.get(page)).text)

            await http.get(f"{origin}/benzene/console?key={key()}")
            await (await host.get(MessageSender)).send("work", 1)
            [letter] = await wait_until_async(listed)
            form = {"action": "Drop", "id": ids, "confirmed": "yes"}
            reply = await http.post(page, data=form, headers={"origin": origin}, follow_redirects=True)
            assert outcome in reply.text
            ids = [letter[1]]
