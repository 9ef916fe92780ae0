"""All request bodies share one memory budget."""

import asyncio
from collections.abc import AsyncIterator

import pytest

from benzene import Result, message
from benzene_hosting.http import http_endpoint
from benzene_hosting.testing import TestHost
from tests.support import startup

LIMIT = 100_000
CONFIG = {"benzene:http": {"max_body_size": LIMIT, "max_body_memory": LIMIT}}
NDJSON = {"content-type": "application/x-ndjson"}


@message("measure")
@http_endpoint("POST", "/measure")
async def measure(texts: AsyncIterator[str]) -> Result[int]:
    return Result.ok(sum([len(text) async for text in texts]))


def text(size, headers):
    return (b'"%b"\n' if headers else b'["%b"]') % (b"x" * size)


@pytest.mark.parametrize("headers", [{}, NDJSON], ids=["whole", "by line"])
@pytest.mark.parametrize("ending", ["finishes", "is cancelled", "is too large"])
async def test_an_unfinished_body_keeps_its_share_until_its_request_ends(headers, ending):
    stalled, go_on = asyncio.Event(), asyncio.Event()

    async def slowly():
        body = text(LIMIT - 4 if ending != "is too large" else LIMIT * 2, headers)
        yield body[: LIMIT - 10]
        stalled.set()
        await go_on.wait()
        yield body[LIMIT - 10 :]

    async with TestHost(startup(lambda app: app.add_handlers(measure)), config=CONFIG) as host:

        def post(content):
            return host.http.post("/measure", content=content, headers=headers)

        first = asyncio.create_task(post(slowly()))
        await stalled.wait()
        refused = await post(text(50_000, headers))
        assert (refused.status_code, refused.json()["benzeneStatus"]) == (429, "too-many-requests")
        assert (await post(text(1000, headers))).json() == 1000
        if ending == "is cancelled":
            first.cancel()
            await asyncio.wait([first])
        else:
            go_on.set()
            assert (await first).is_success == (ending == "finishes")
        assert (await post(text(LIMIT - 4, headers))).json() == LIMIT - 4


@pytest.mark.parametrize(("headers", "code"), [({}, 408), (NDJSON, 504)], ids=["whole", "by line"])
@pytest.mark.parametrize("size", [0, 1, LIMIT - 10, LIMIT])
async def test_a_client_that_vanishes_in_mid_upload_loses_its_share(headers, code, size):
    body = text(LIMIT - 4, headers)

    async def vanishing():
        if size:
            yield body[:size]
        await asyncio.Event().wait()

    config = {**CONFIG, "benzene:http:stall_timeout": 0.01, "benzene:http:max_in_flight": 1}
    async with TestHost(startup(lambda app: app.add_handlers(measure)), config=config) as host:
        reply = await asyncio.wait_for(host.http.post("/measure", content=vanishing(), headers=headers), 20)
        assert (reply.status_code, reply.json()["benzeneStatus"]) == (code, "timeout")
        assert (await host.http.post("/measure", content=body, headers=headers)).json() == LIMIT - 4


async def test_blank_lines_keep_a_quiet_stream_open():
    async def pausing():
        yield text(50_000, NDJSON)
        for _ in range(60):
            await asyncio.sleep(0.02)
            yield b"\n"
        yield text(50_000, NDJSON)

    config = {**CONFIG, "benzene:http:stall_timeout": 1}
    async with TestHost(startup(lambda app: app.add_handlers(measure)), config=config) as host:
        assert (await host.http.post("/measure", content=pausing(), headers=NDJSON)).json() == 100_000


async def test_a_body_of_the_largest_size_fits_a_smaller_budget():
    application = startup(lambda app: app.add_handlers(measure))
    async with TestHost(application, config={"benzene:http:max_body_memory": 1}) as host:
        assert (await host.http.post("/measure", json=["x" * LIMIT])).json() == LIMIT
