"""A typed send over HTTP, beside the bare clients doing the same work. The peer is another process.

Each client sends the same headers, keeps no cookie, has a time limit, checks the status, and has pydantic for JSON.
"""

import asyncio
import json
import multiprocessing
import socket

import aiohttp
import httpx
import uvloop
from pydantic_core import from_json, to_json

from benchmarks.domain import PeerOrder, PeerReceipt, order_json
from benchmarks.harness import best_times, report
from benchmarks.workload import BenchStartup, Order, Receipt
from benzene import MessageSender
from benzene_hosting import HostBuilder
from benzene_hosting.http import EnvelopeSender, HttpSender
from benzene_hosting.sending import CircuitBreaker, InProcessSender, SendRetry

JSON = {"content-type": "application/json"}
ROUTED = JSON | {"topic": "routed"}
RECEIPT = '{"customerId":"c-1","total":9.5}'
ENVELOPE = json.dumps({"statusCode": "created", "isSuccessful": True, "headers": JSON, "body": RECEIPT})
AT_ONCE = 20
ROUNDS = 15


async def answer(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    body = (RECEIPT if scope["path"] == "/orders" else ENVELOPE).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def serve(listener):
    import uvicorn

    uvicorn.Server(uvicorn.Config(answer, log_level="error", lifespan="off", timeout_keep_alive=600)).run(
        [listener]
    )


def together(call):
    return lambda: asyncio.gather(*(call() for _ in range(AT_ONCE)))


async def compare(url, sender, session, client, lines, calls):
    text = order_json(lines)
    theirs = PeerOrder.model_validate_json(text)
    ours = Order.model_validate(theirs.model_dump(by_alias=False))

    async def bare_aiohttp():
        body = theirs.model_dump_json().encode()
        async with session.post(f"{url}/orders", data=body, headers=ROUTED) as reply:
            return PeerReceipt.model_validate_json(await reply.read())

    async def bare_httpx():
        reply = await client.post(f"{url}/orders", content=theirs.model_dump_json(), headers=ROUTED)
        return PeerReceipt.model_validate_json(reply.raise_for_status().content)

    async def bare_envelope():
        body = to_json({"topic": "enveloped", "headers": {}, "body": theirs.model_dump_json()})
        async with session.post(f"{url}/benzene/invoke", data=body, headers=JSON) as reply:
            envelope = from_json(await reply.read())
            assert envelope["isSuccessful"]
            return PeerReceipt.model_validate_json(envelope["body"])

    def sending(topic):
        async def send():
            result = await sender.send(topic, ours, response_type=Receipt)
            assert result.payload.total > 0

        return send

    size = f"{lines} lines, {len(text):,} bytes"
    targets = {"aiohttp": 0.9}
    cases = {
        "benzene": sending("routed"),
        "aiohttp": bare_aiohttp,
        "benzene, retry and breaker": sending("guarded"),
    }
    report(
        f"HttpSender, {size}: CPU per send",
        await best_times(cases | {"httpx": bare_httpx}, calls, ROUNDS),
        targets=targets,
    )
    times = await best_times({name: together(case) for name, case in cases.items()}, calls // AT_ONCE, ROUNDS)
    report(
        f"The same, {AT_ONCE} at once",
        {name: time / AT_ONCE for name, time in times.items()},
        targets=targets,
    )
    cases = {"benzene": sending("enveloped"), "aiohttp": bare_envelope}
    report(f"EnvelopeSender, {size}", await best_times(cases, calls, ROUNDS), targets=targets)
    report(f"InProcessSender, {size}", await best_times({"benzene": sending("order:create")}, calls))


async def main(url):
    def routes(app):
        routed = HttpSender(url=f"{url}/orders")
        app.route_outbound("routed", to=routed).route_outbound("enveloped", to=EnvelopeSender(url=url))
        app.route_outbound("guarded", to=routed, middleware=[SendRetry(), CircuitBreaker()])
        app.route_outbound("order:create", to=InProcessSender())

    async with (
        HostBuilder(BenchStartup).with_app(routes).build() as host,
        aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), raise_for_status=True) as session,
        httpx.AsyncClient(trust_env=False, timeout=30) as client,
    ):
        for lines, calls in ((3, 160), (1000, 40)):
            await compare(url, await host.get(MessageSender), session, client, lines, calls)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer = multiprocessing.Process(target=serve, args=(listener,))
        peer.start()
        try:
            uvloop.run(main(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        finally:
            peer.kill()
