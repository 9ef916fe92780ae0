"""`Content` where there is no raw body: in process, in an envelope, over MCP and over gRPC."""

import base64
import io
import json
from collections.abc import AsyncIterator

import pytest

from benzene import Content, MessageSender, Result, Upload
from benzene_hosting.mcp import Mcp, McpDispatcher, McpTool
from benzene_hosting.sending import InProcessSender
from benzene_hosting.testing import TestHost
from tests.grpc import support as grpc_support
from tests.mcp.support import call_of, post, texts
from tests.support import startup

DATA = bytes(range(256)) * 2000
FORM = {"filename": "a.png", "contentType": "image/png", "data": base64.b64encode(DATA).decode()}
LIMIT = 4 * 1024 * 1024


class Folder:
    """Its file lasts as long as its scope."""


@pytest.fixture(params=["bytes", "stream", "file"])
def app(request, tmp_path):
    path = tmp_path / "a"

    class App:
        data, committed = DATA, False

        async def begin(self) -> AsyncIterator[Folder]:
            path.write_bytes(self.data)
            yield Folder()
            self.committed = True
            path.unlink()

        async def get(self, request: None, folder: Folder) -> Result[Content]:
            async def stream():
                yield path.read_bytes()

            if request_kind == "file":
                return Result.ok(Content.file(path, filename="a.png"))
            return Result.ok(
                Content(self.data if request_kind == "bytes" else stream(), "image/png", "a.png")
            )

        def configure(self, app):
            async def relay(request: None, dispatch: McpDispatcher) -> Result[Content]:
                return await dispatch("get")

            app.services.add_scoped(Folder, self.begin)
            app.add_handler(self.get, topic="get")
            app.route_outbound("get", to=InProcessSender())
            app.add_endpoint(McpTool("get", "get", description="Get it.", writes=False))
            app.add_endpoint(McpTool("relay", run=relay, description="Relay it.", writes=False))
            app.mount(Mcp())

    request_kind = request.param
    return App()


async def test_invoke_gives_content_that_outlives_its_scope(app):
    async with TestHost(startup(app.configure)) as test:
        content = (await test.host.invoke("get")).payload
    assert (content.filename, content.content_type, app.committed) == ("a.png", "image/png", True)
    assert [await content.read(), await content.read()] == [DATA, DATA]


async def test_bytes_come_back_as_the_same_object():
    content = Content("a", "text/plain")

    async def get() -> Result[Content]:
        return Result.ok(content)

    async with TestHost(startup(lambda app: app.add_handler(get, topic="get"))) as test:
        assert (await test.host.invoke("get")).payload is content


async def test_in_a_message_it_has_the_form_of_an_upload(app):
    async with TestHost(startup(app.configure)) as test:
        assert json.loads((await test.host.envelope({"topic": "get"}))["body"]) == FORM
        for tool in ("get", "relay"):
            assert json.loads(texts((await post(test.http, call_of(tool))).json())[1]) == FORM
        sender = await test.host.get(MessageSender)
        assert (await sender.send("get", None, response_type=dict)).payload == FORM
        assert (await sender.send("get", None, response_type=Upload)).payload == Upload(
            DATA, "a.png", "image/png"
        )
        assert await (await sender.send("get", None, response_type=Content)).payload.read() == DATA


async def test_more_than_a_message_holds_fails_before_the_commit(app):
    async with TestHost(startup(app.configure)) as test:
        app.data = bytes(LIMIT + 1)
        assert ((await test.host.envelope({"topic": "get"}))["isSuccessful"], app.committed) == (False, False)
        sender = await test.host.get(MessageSender)
        assert "Ask for the reply as Content" in (await sender.send("get", None, response_type=dict)).detail
        app.data = bytes(LIMIT)
        assert (await test.host.envelope({"topic": "get"}))["isSuccessful"]


async def test_grpc_carries_it_in_a_message_that_fits(app):
    async with grpc_support.serving(
        services=lambda s: s.add_scoped(Folder, app.begin), Download=app.get
    ) as stub:
        reply = await stub.Download(grpc_support.pb.Note())
    assert (reply.filename, reply.content_type, reply.data) == ("a.png", "image/png", DATA)


async def test_a_missing_file_fails_in_process_too(tmp_path):
    async def get() -> Result[Content]:
        return Result.ok(Content.file(tmp_path / "none"))

    async with TestHost(startup(lambda app: app.add_handler(get, topic="get"))) as test:
        assert (await test.host.invoke("get")).status == "service-unavailable"


@pytest.mark.parametrize("data", [None, 7, ["a"], iter([b"a"]), io.BytesIO()])
def test_other_data_is_refused_at_once(data):
    with pytest.raises(TypeError, match="bytes, text or an async stream"):
        Content(data, "a/b")
