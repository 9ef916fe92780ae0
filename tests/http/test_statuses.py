"""The `statuses` setting, and redirects."""

from collections.abc import AsyncIterator

import pytest
from aiohttp import test_utils, web
from pydantic import BaseModel

from benzene import Context, MessageSender, Result, message
from benzene_hosting import HostBuilder
from benzene_hosting.http import Http, HttpSender, HttpStatusMapper, http_endpoint
from benzene_hosting.testing import TestHost
from tests.http.support import HOSTS, hosted
from tests.support import startup, startup_error

STATUSES = {"see-other": 303, "gone": 410, "partial": 207, "sold-out": 409}


class Order(BaseModel):
    id: int


class Work:
    def __init__(self):
        self.outcomes = []


@message("answer")
@http_endpoint("POST", "/answer/{status}")
async def answer(request: str, context: Context) -> Result[Order]:
    context.response_headers["location"] = "/orders/é\r\nx: y"
    return Result.failure(request[1:]) if request[0] == "!" else Result.success(request)


def shop(statuses=STATUSES, mapper=None):
    def configure(app):
        if mapper:
            app.services.add_singleton(HttpStatusMapper, mapper)
        app.add_handlers(answer).mount(Http(statuses=statuses, invoke_topics=["*"]))

    return configure


async def codes(http, *statuses):
    return [(await http.post(f"/answer/{status}")).status_code for status in statuses]


@pytest.mark.parametrize("kind", HOSTS)
async def test_own_statuses_have_their_codes_on_every_host(kind):
    async with hosted(kind, shop()) as http:
        moved, gone = await http.post("/answer/see-other"), await http.post("/answer/!gone")
        assert await codes(http, "partial", "!partial", "other", "!other") == [207, 500, 200, 500]
    assert (moved.status_code, moved.content, "content-type" in moved.headers) == (303, b"", False)
    assert moved.headers["location"] == "/orders/%C3%A9%0D%0Ax: y"
    assert (gone.status_code, gone.json()["status"], gone.json()["benzeneStatus"]) == (410, 410, "gone")


async def test_a_redirect_commits_only_as_a_success():
    outcomes = []

    async def transaction() -> AsyncIterator[Work]:
        try:
            yield Work()
            outcomes.append("commit")
        except Exception:
            outcomes.append("rollback")
            raise

    @message("work")
    @http_endpoint("POST", "/work/{succeeds}")
    async def work(request: bool, _: Work) -> Result[None]:
        return Result.success("see-other") if request else Result.failure("see-other")

    application = startup(
        lambda app: shop()(app.add_handlers(work)), lambda s: s.add_scoped(Work, transaction)
    )
    async with TestHost(application) as host:
        assert [(await host.http.post(f"/work/{each}")).status_code for each in ("true", "false")] == [
            303,
            303,
        ]
    assert outcomes == ["commit", "rollback"]


async def test_in_an_envelope_a_redirect_is_a_success_with_a_header():
    async with TestHost(startup(shop())) as host:
        reply = await host.http.post("/benzene/invoke", json={"topic": "answer", "body": '"see-other"'})
    assert reply.status_code == 200
    assert (reply.json()["statusCode"], reply.json()["isSuccessful"]) == ("see-other", True)
    assert "location" in reply.json()["headers"]


async def test_variables_add_statuses_and_change_them(monkeypatch):
    monkeypatch.setenv("BENZENE__HTTP__STATUSES__SEE_OTHER", "302")
    monkeypatch.setenv("BENZENE__HTTP__STATUSES__PAYMENT_REQUIRED", "402")
    monkeypatch.setenv("BENZENE__HTTP__STATUSES__NOT_FOUND", "410")
    async with hosted("asgi_app", shop()) as http:
        assert await codes(http, "see-other", "!payment-required", "!not-found") == [302, 402, 410]
    host = HostBuilder(startup(shop())).build("server")
    assert host.singleton(HttpStatusMapper).from_code(402) == "payment-required"


async def test_a_subclass_keeps_them_and_another_host_does_not_get_them():
    class Mapper(HttpStatusMapper):
        def __init__(self):
            self.teapot = "tea"

        def to_code(self, result):
            return 418 if result.status == self.teapot else super().to_code(result)

    async with TestHost(startup(shop(mapper=Mapper))) as one, TestHost(startup(shop({}, Mapper))) as other:
        assert await codes(one.http, "!tea", "!gone") == [418, 410]
        assert await codes(other.http, "!tea", "!gone") == [418, 500]


def test_a_code_keeps_its_standard_status_or_has_the_first_that_names_it():
    host = HostBuilder(startup(shop(STATUSES | {"deleted-for-good": 410}))).build("server")
    found = map(host.singleton(HttpStatusMapper).from_code, (303, 410, 409, 418))
    assert list(found) == ["see-other", "gone", "conflict", "unexpected-error"]


@pytest.mark.parametrize(
    ("statuses", "text"),
    [
        ({"early": 103}, "early the code 103. It needs one from 200 to 599"),
        ({"late": 600}, "from 200 to 599"),
        ({"ok": 500}, "from 200 to 299"),
        ({"not-found": 200}, "from 400 to 599"),
        ({"": 410}, "Name a status"),
        ({"gone": "soon"}, "statuses"),
    ],
)
def test_a_wrong_entry_fails_start_up(statuses, text):
    assert text in startup_error(shop(statuses), host="server")


def test_two_mounts_must_agree():
    def configure(app):
        shop()(app.mount(Http(name="admin", port=8081, statuses={"gone": 404})))

    assert "A status has one code" in startup_error(configure, host="server")


async def test_an_unhealthy_probe_has_the_code_that_the_setting_gives():
    def configure(app):
        shop({"service-unavailable": 500})(app.add_health_check("down", lambda: False))

    async with TestHost(startup(configure)) as host:
        assert (await host.http.get("/benzene/health")).status_code == 500


async def test_openapi_lists_a_redirect_with_its_header_and_no_problem():
    async def responses(statuses):
        async with TestHost(startup(shop(statuses))) as host:
            document = (await host.http.get("/benzene/spec?type=openapi")).json()
        return document["paths"]["/answer/{status}"]["post"]["responses"]

    listed = await responses(STATUSES)
    assert list(listed) == ["2XX", "204", "3XX", "4XX", "5XX"]
    assert ("content" in listed["3XX"], list(listed["3XX"]["headers"])) == (False, ["location"])
    assert "3XX" not in await responses({"gone": 410})


async def send_to(url, statuses, *messages):
    def configure(app):
        app.mount(Http(statuses=statuses))
        app.route_outbound("answer", to=HttpSender(url=url, routes={"answer": "POST /answer/{status}"}))

    host = HostBuilder(startup(configure)).with_config({"benzene:http:port": 0}).build("server")
    async with host, host.scope() as scope:
        sender = await scope.get(MessageSender)
        results = [await sender.send("answer", each) for each in messages]
    return [(result.status, result.is_successful) for result in results]


async def test_a_sender_takes_a_handlers_redirect_for_what_it_was():
    async with hosted("server", shop()) as http:
        found = await send_to(str(http.base_url), {}, "see-other", "!see-other", "!gone")
    assert found == [("see-other", True), ("see-other", False), ("gone", False)]


async def test_a_strangers_redirect_is_a_failure_whatever_the_setting():
    async def stranger(request):
        return web.Response(status=int(request.match_info["code"]), headers={"location": "/sign-in"})

    app = web.Application()
    app.router.add_post("/answer/{code}", stranger)
    async with test_utils.TestServer(app) as peer:
        found = await send_to(str(peer.make_url("")), STATUSES, "303", "410", "207", "409")
    assert found == [("unexpected-error", False), ("gone", False), ("partial", True), ("conflict", False)]
