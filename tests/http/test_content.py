"""`Content` as a raw body, on each host."""

import asyncio
import base64
import json
import os
import random
import tracemalloc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx
import pytest
from fastapi import FastAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from benzene import Content, Context, MessageSender, Result
from benzene.open_file import CHUNK_SIZE
from benzene_hosting import HostBuilder, Stage
from benzene_hosting.aws import ApiGateway, AwsLambda, lambda_handler
from benzene_hosting.http import Http, HttpRoute, HttpSender, add_benzene
from benzene_hosting.idempotency import Idempotency, MemoryIdempotencyStore
from benzene_hosting.testing import TestHost
from benzene_hosting.testing.aws import http_event
from tests.http.support import HOSTS, client, hosted
from tests.servers import wait_until_async
from tests.support import startup

MIB = 1024 * 1024
SMALL = bytes(range(256)) * 4
LARGE = random.Random(1).randbytes(700_000)
everywhere = pytest.mark.parametrize("kind", HOSTS)
both_sizes = pytest.mark.parametrize("data", [SMALL, LARGE], ids=["small", "large"])


class Work:
    """A scoped service whose closing is the commit."""


def serving(make, *, commit=None, endings=None, headers=None, more=None, returns=Content, **http):
    async def begin() -> AsyncIterator[Work]:
        outcome = "rollback"
        try:
            yield Work()
            if commit:
                commit()
            outcome = "commit"
        finally:
            if endings is not None:
                endings.append(outcome)

    async def handler(request: None, context: Context, work: Work):
        context.response_headers.update(headers or {})
        return Result.ok(make())

    def configure(app):
        app.services.add_scoped(Work, begin)
        app.add_handler(handler, topic="get", response_type=returns)
        for method in ("GET", "POST"):
            app.add_endpoint(HttpRoute(method, "/it", "get"))
        app.mount(Http(**http))
        if more:
            more(app)

    return configure


def fail():
    raise OSError("It broke.")


async def pieces(*items):
    for item in items:
        yield item() if callable(item) else item


def open_files(path):
    links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(path))]


until = partial(wait_until_async, timeout=20, interval=0.005)


@pytest.fixture
def path(tmp_path):
    yield (path := tmp_path / "report.pdf")
    assert not open_files(path)


@everywhere
@both_sizes
@pytest.mark.parametrize("source", ["bytes", "stream", "file"])
async def test_binary_content_arrives_intact(kind, data, source, path):
    path.write_bytes(data)
    make = {
        "bytes": lambda: Content(data, "application/pdf", filename="a.pdf"),
        "stream": lambda: Content(pieces(data[:9], b"", data[9:]), "application/pdf", filename="a.pdf"),
        "file": lambda: Content.file(path, filename="a.pdf"),
    }[source]
    async with hosted(kind, serving(make)) as http:
        got, head = await http.get("/it", headers={"accept": "application/pdf"}), await http.head("/it")
    assert (got.status_code, got.content, head.status_code, head.content) == (200, data, 200, b"")
    for headers in (got.headers, head.headers):
        assert headers["content-type"] == "application/pdf"
        assert headers["content-disposition"] == 'attachment; filename="a.pdf"'
        assert headers["x-content-type-options"] == "nosniff"
        assert source == "stream" or headers["content-length"] == str(len(data))


@pytest.mark.parametrize(
    ("given_type", "sent_type", "encoding"),
    [
        ("text/csv", "text/csv; charset=utf-8", "utf-8"),
        ("text/csv; charset=UTF-16", "text/csv; charset=UTF-16", "utf-16"),
        ("a/b\r\nx-more: 1", "a/b%0D%0Ax-more: 1", "utf-8"),
        ("", "application/octet-stream", "utf-8"),
    ],
)
async def test_text_is_encoded_as_its_type_says(given_type, sent_type, encoding):
    sources = iter(["é,ü", pieces("é,", "ü")])
    async with hosted("lambda", serving(lambda: Content(next(sources), given_type))) as http:
        for _ in range(2):
            reply = await http.get("/it")
            assert (reply.headers["content-type"], reply.content) == (sent_type, "é,ü".encode(encoding))
            assert "content-disposition" not in reply.headers


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../../etc\\passwd", 'filename=".._.._etc_passwd"'),
        ("a\r\nset-cookie: b", 'filename="a__set-cookie: b"'),
        ('a"; b=%41', "filename=\"a__ b=_41\"; filename*=UTF-8''a%22%3B%20b%3D%2541"),
        ("résumé.pdf", "filename=\"r_sum_.pdf\"; filename*=UTF-8''r%C3%A9sum%C3%A9.pdf"),
        ("a\u202efdp.exe\udc80", 'filename="a_fdp.exe?"'),
        ("..", 'filename="_"'),
        ("a" * 9000 + ".txt", f'filename="{"a" * 196}.txt"'),
    ],
    ids=range(7),
)
async def test_a_file_name_stays_a_name(name, expected):
    async with hosted("asgi_app", serving(lambda: Content(b"", "a/b", filename=name))) as http:
        assert (await http.get("/it")).headers["content-disposition"] == f"attachment; {expected}"


async def test_the_applications_own_headers_win(path):
    path.write_bytes(SMALL)
    own = {"content-disposition": "inline", "etag": '"7"', "content-type": "a/b", "content-length": "1"}
    async with hosted("server", serving(lambda: Content.file(path, filename="a"), headers=own)) as http:
        reply = await http.get("/it")
        assert (reply.content, reply.headers["content-disposition"]) == (SMALL, 'inline; filename="a"')
        assert (reply.headers["etag"], reply.headers["content-type"]) == ('"7"', "a/b")
        assert (await http.get("/it", headers={"if-none-match": '"7"'})).status_code == 304
        assert (await http.get("/it", headers={"if-range": '"7"', "range": "bytes=1-"})).status_code == 206


@pytest.mark.parametrize(
    ("path", "filename", "expected"),
    [
        ("a.PNG", None, "image/png"),
        ("1f3a", "a.csv", "text/csv"),
        ("a.tar.gz", None, "application/gzip"),
        ("1f3a", "data:text/html,", "application/octet-stream"),
    ],
)
def test_a_files_type_is_that_of_its_extension(path, filename, expected):
    assert Content.file(path, filename=filename).content_type == expected


@everywhere
@both_sizes
async def test_ranges(kind, data, path):
    path.write_bytes(data)
    size = len(data)
    parts = {"0-0": (0, 1), "5-": (5, size), "-7": (size - 7, size), "3-99999999": (3, size)}
    async with hosted(kind, serving(lambda: Content.file(path))) as http:
        for asked, (start, end) in (parts | {"-99999999": (0, size)}).items():
            reply = await http.get("/it", headers={"range": f"bytes={asked}"})
            assert (reply.status_code, reply.content) == (206, data[start:end])
            assert reply.headers["content-range"] == f"bytes {start}-{end - 1}/{size}"
        for asked in (f"{size}-", "-0", f"{10**25}-{10**26}"):
            reply = await http.get("/it", headers={"range": f"bytes={asked}"})
            assert (reply.status_code, reply.json()["status"]) == (416, 416)
            assert reply.headers["content-range"] == f"bytes */{size}"
        for ignored in ("bytes=5-2", "bytes=0-1,4-5", "lines=1-2", "bytes=-", "bytes=" + "9" * 5000 + "-"):
            reply = await http.get("/it", headers={"range": ignored})
            assert (reply.status_code, reply.content) == (200, data)
        for method in ("POST", "HEAD"):
            assert (await http.request(method, "/it", headers={"range": "bytes=0-1"})).status_code == 200


@everywhere
async def test_conditional_requests(kind, path):
    path.write_bytes(SMALL)
    os.utime(path, (1e9, 1e9))
    then, before, part = "Sun, 09 Sep 2001 01:46:40 GMT", "Sun, 09 Sep 2001 01:46:39 GMT", "bytes=0-1"
    async with hosted(kind, serving(lambda: Content.file(path))) as http:
        first = (await http.get("/it")).headers
        etag = first["etag"]
        assert (first["last-modified"], first["accept-ranges"]) == (then, "bytes")
        assert first["cache-control"] == "no-cache"
        for headers, code in [
            ({"if-none-match": f'"other", W/{etag}', "range": part}, 304),
            ({"if-none-match": "*"}, 304),
            ({"if-none-match": '"other"', "if-modified-since": then}, 200),
            ({"if-modified-since": then}, 304),
            ({"if-modified-since": before}, 200),
            ({"if-modified-since": "Sun, 09 Sep 99999999999 01:46:40 GMT"}, 200),
            ({"if-modified-since": "soon", "if-unmodified-since": "soon"}, 200),
            ({"if-match": etag, "if-unmodified-since": before}, 200),
            ({"if-match": f"W/{etag}"}, 412),
            ({"if-unmodified-since": before}, 412),
            ({"if-range": etag, "range": part}, 206),
            ({"if-range": then, "range": part}, 206),
            ({"if-range": f"W/{etag}", "range": part}, 200),
            ({"if-range": before, "range": "bytes=99999-"}, 200),
        ]:
            reply = await http.get("/it", headers=headers)
            assert reply.status_code == code, headers
            assert code != 304 or (reply.content, reply.headers["etag"]) == (b"", etag)
        path.write_bytes(SMALL[::-1])
        assert (await http.get("/it", headers={"if-range": etag, "range": part})).content == SMALL[::-1]


async def test_an_empty_file_is_sent_whole(path):
    path.touch()
    async with hosted("server", serving(lambda: Content.file(path))) as http:
        reply = await http.get("/it", headers={"range": "bytes=0-"})
    assert (reply.status_code, reply.headers["content-length"]) == (200, "0")


@everywhere
@both_sizes
async def test_a_file_that_the_scope_deletes_is_served_whole(kind, data, path):
    async def restate(context, next):
        await next()
        context.result = Result.ok(context.result.payload)

    path.write_bytes(data)
    outside = lambda app: app.use(restate, stage=Stage.OUTSIDE_SCOPE)  # noqa: E731
    async with hosted(kind, serving(lambda: Content.file(path), commit=path.unlink, more=outside)) as http:
        assert (await http.get("/it")).content == data
    assert not path.exists()


@pytest.mark.parametrize("make", [lambda path: None, os.mkdir, os.mkfifo], ids=["missing", "folder", "pipe"])
async def test_a_file_that_cannot_be_read_fails_before_the_commit(make, path):
    make(path)
    endings = []
    async with hosted("server", serving(lambda: Content.file(path, filename="a"), endings=endings)) as http:
        reply = await http.get("/it")
    assert (reply.status_code, endings) == (503, ["rollback"])
    assert path.name not in reply.text
    assert "content-disposition" not in reply.headers


@everywhere
@pytest.mark.parametrize("source", ["bytes", "file"])
async def test_nothing_is_sent_if_the_commit_fails(kind, source, path):
    path.write_bytes(LARGE)
    content = Content.file(path) if source == "file" else Content(LARGE, "a/b")
    async with hosted(kind, serving(lambda: content, commit=fail)) as http:
        reply = await http.get("/it", headers={"range": "bytes=1-"})
        assert (reply.status_code, reply.json()["status"]) == (503, 503)
        assert not {"etag", "content-range"} & reply.headers.keys()
        await until(lambda: not open_files(path))  # It is closed once the reply is out.


@pytest.mark.parametrize("compression", [False, True])
@pytest.mark.parametrize("failing", ["stream", "piece", "commit"])
async def test_a_stream_that_fails_never_looks_whole(failing, compression):
    last = {"stream": fail, "piece": 7, "commit": "b"}[failing]
    configure = serving(
        lambda: Content(pieces("a", last), "text/csv"),
        commit=fail if failing == "commit" else None,
        compression=compression,
    )
    async with hosted("server", configure) as http:
        with pytest.raises(httpx.TransportError):
            await http.get("/it")
    for kind in ("lambda", "functions"):
        async with hosted(kind, configure) as http:
            assert (await http.get("/it")).json()["status"] == 503


async def test_a_frameworks_middleware_cannot_end_a_failed_stream_cleanly():
    app, sent = FastAPI(), []
    add_benzene(app, startup(serving(lambda: Content(pieces("a" * MIB, fail), "text/csv"))))

    @app.middleware("http")
    async def passes(request, call_next):
        return await call_next(request)

    async def watched(scope, receive, send):
        await app(scope, receive, lambda message: sent.append(message) or send(message))

    async with app.router.lifespan_context(app), client(watched) as http:
        assert (await http.get("/it")).status_code == 200
    assert sent[-1]["more_body"]


@pytest.mark.parametrize("compression", [False, True])
async def test_each_piece_is_sent_once_the_stream_waits(compression):
    received = asyncio.Queue()

    async def rows():
        for number in range(3):
            yield f"{number},"
            yield "a\n"
            assert await received.get() == f"{number},a"

    async with (
        hosted("server", serving(lambda: Content(rows(), "text/csv"), compression=compression)) as http,
        http.stream("GET", "/it") as reply,
    ):
        async for line in reply.aiter_lines():
            received.put_nowait(line)
    assert received.empty()


@pytest.mark.parametrize("kind", ["server", "lambda"])
async def test_pieces_of_any_size_and_pace_keep_their_order(kind):
    choose = random.Random(2)
    sent = [choose.randbytes(choose.choice([0, 1, 50, 50, 50, 9000, 70_000])) for _ in range(300)]

    async def stream():
        for piece in sent:
            yield piece
            for _ in range(choose.choice([0, 0, 1, 3])):
                await asyncio.sleep(0)

    async with hosted(kind, serving(lambda: Content(stream(), "text/plain"), compression=True)) as http:
        assert (await http.get("/it")).content == b"".join(sent)


async def test_a_stream_that_fails_at_once_gets_its_status():
    async with hosted("server", serving(lambda: Content(pieces(fail), "a/b"))) as http:
        assert (await http.get("/it")).status_code == 503


async def test_a_stream_is_not_served_twice():
    content = Content(pieces("a"), "a/b")
    async with hosted("server", serving(lambda: content)) as http:
        assert [(await http.get("/it")).status_code for _ in range(2)] == [200, 503]


async def test_a_second_reader_does_not_cut_a_stream_short():
    class Source:
        def __init__(self):
            self.left, self.resumed, self.closings = [b"b", b"a"], asyncio.Event(), 0

        def __aiter__(self):
            return self

        async def __anext__(self):
            if len(self.left) == 1:
                await self.resumed.wait()
            if self.closings or not self.left:
                raise StopAsyncIteration
            return self.left.pop()

        async def aclose(self):
            self.closings += 1

    content = Content(source := Source(), "a/b")
    async with hosted("server", serving(lambda: content)) as http, http.stream("GET", "/it") as first:
        assert (await http.get("/it")).status_code == 503
        source.resumed.set()
        assert (await first.aread(), source.closings) == (b"ab", 1)


async def test_a_stream_that_head_does_not_read_is_closed():
    class Source:
        closed = False

        def __aiter__(self):
            raise AssertionError

        async def aclose(self):
            self.closed = True

    source = Source()
    async with hosted("asgi_app", serving(lambda: Content(source, "a/b"))) as http:
        assert ((await http.head("/it")).status_code, source.closed) == (200, True)


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_stream_ends_when_its_client_leaves(method):
    async def endless():
        while True:
            yield b"a"

    endings = []
    async with hosted("server", serving(lambda: Content(endless(), "a/b"), endings=endings)) as http:
        async with http.stream(method, "/it") as reply:
            await anext(reply.aiter_raw())
        await until(lambda: endings)
    assert endings == ["rollback"]


async def test_a_file_is_closed_when_its_client_leaves(path):
    with path.open("wb") as file:
        file.truncate(MIB * MIB)
    async with hosted("server", serving(lambda: Content.file(path))) as http:
        async with http.stream("GET", "/it") as reply:
            assert reply.headers["content-length"] == str(MIB * MIB)
            assert open_files(path)
        await until(lambda: not open_files(path))


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"new")


@pytest.mark.parametrize("headers", [{}, {"range": "bytes=1-9"}])
@pytest.mark.parametrize(
    "change", [overwrite, lambda path: os.truncate(path, 9), lambda path: path.write_bytes(LARGE * 2)]
)
async def test_a_file_that_is_changed_in_place_never_looks_whole(path, change, headers):
    path.write_bytes(LARGE)
    os.utime(path, (1, 1))
    async with hosted("server", serving(lambda: Content.file(path), commit=lambda: change(path))) as http:
        with pytest.raises(httpx.TransportError):
            await http.get("/it", headers=headers)


async def test_a_change_before_the_last_chunk_is_noticed_and_a_rename_is_none(path):
    path.write_bytes(LARGE)
    os.utime(path, (1, 1))
    chunks, size = Content.file(path).chunks(), 0
    while size < len(LARGE) - CHUNK_SIZE:
        size += len(await anext(chunks))
        path = path.rename(path.with_name(f"{size}.bin"))
    overwrite(path)
    with pytest.raises(OSError, match="was changed"):
        await anext(chunks)


@pytest.mark.parametrize("source", ["stream", "file"])
async def test_memory_stays_flat(source, path):
    async def stream():
        for _ in range(64):
            yield bytes(MIB)

    with path.open("wb") as file:
        file.truncate(64 * MIB)
    make = lambda: Content.file(path) if source == "file" else Content(stream(), "a/b")  # noqa: E731
    async with hosted("server", serving(make)) as http:
        tracemalloc.start()
        try:
            async with http.stream("GET", "/it") as reply:
                assert sum([len(chunk) async for chunk in reply.aiter_raw()]) == 64 * MIB
            assert tracemalloc.get_traced_memory()[1] < 16 * MIB
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(("kind", "limit"), [("lambda", 4 * MIB), ("functions", 32 * MIB)])
async def test_a_function_host_refuses_more_than_it_can_carry_before_the_commit(kind, limit, path):
    with path.open("wb") as file:
        file.truncate(limit + 1)
    endings = []
    contents = iter([Content(pieces(bytes(limit), b"a"), "a/b"), *[Content.file(path)] * 3])
    async with hosted(kind, serving(lambda: next(contents), endings=endings)) as http:
        assert [(await http.get("/it")).status_code for _ in range(2)] == [503, 503]
        assert len((await http.get("/it", headers={"range": "bytes=1-"})).content) == limit
        assert (await http.head("/it")).status_code == 200
    assert endings == ["rollback", "rollback", "commit", "commit"]


@pytest.mark.parametrize(
    ("form", "size", "most"), [("rest", 4 * MIB, 6 * MIB), ("alb", 700 * 1024, 1_000_000)]
)
@pytest.mark.parametrize("byte", [b"a", b'"', b"\0", b"\xff"])
def test_content_within_the_limit_fits_a_lambda_reply(form, size, most, byte):
    sizes = iter([size, size + 1])
    gateway = lambda app: app.mount(AwsLambda(ApiGateway()))  # noqa: E731
    handler = lambda_handler(startup(serving(lambda: Content(byte * next(sizes), "text/csv"), more=gateway)))
    try:
        reply, refused = (handler(http_event("GET", "/it", form=form), None) for _ in range(2))
    finally:
        handler.close()
    assert (len(json.dumps(reply)) < most, reply["isBase64Encoded"]) == (True, byte != b"a")
    assert (reply["body"].encode() if byte == b"a" else base64.b64decode(reply["body"])) == byte * size
    assert refused["statusCode"] == 503


@pytest.mark.parametrize("returns", [Content, Content | dict, object])
async def test_a_duplicate_gets_the_same_bytes_or_none(returns, path):
    path.write_bytes(SMALL)
    payloads = iter([Content(SMALL, "a/b", filename="é"), Content.file(path), Content(pieces("a"), "a/b")])
    configure = serving(
        lambda: next(payloads),
        returns=returns,
        more=lambda app: app.use(Idempotency(store=MemoryIdempotencyStore())),
    )
    async with hosted("asgi_app", configure) as http:
        first, again, *others = [await http.post("/it", headers={"idempotency-key": key}) for key in "aabbcc"]
    assert (again.content, again.headers.pop("idempotent-replayed")) == (SMALL, "true")
    assert again.headers == first.headers
    assert [reply.status_code for reply in others] == [200, 409, 200, 409]


@pytest.mark.parametrize("caller", [None, lambda context: "one"], ids=["anyone", "known"])
async def test_a_record_of_content_has_a_format_of_its_own(caller):
    class Store(MemoryIdempotencyStore):
        async def swap(self, key, expected, new, *more):
            written.append(new)
            return await super().swap(key, expected, new, *more)

    written, use = [], lambda app: app.use(Idempotency(store=Store(), caller=caller))
    async with hosted("asgi_app", serving(lambda: Content(b"a\nb", "a/b"), more=use)) as http:
        for _ in range(2):
            assert (await http.post("/it", headers={"idempotency-key": "a"})).content == b"a\nb"
    head, _, payload = written[1].partition(b"\n")  # The first is the claim.
    assert (json.loads(head)["format"], payload) == (3, b"a\nb")


async def test_data_that_resembles_content_is_replayed_as_data():
    data = {"filename": "a", "contentType": "text/html", "data": "YQ=="}
    configure = serving(
        lambda: data,
        returns=Content | dict,
        more=lambda app: app.use(Idempotency(store=MemoryIdempotencyStore())),
    )
    async with hosted("asgi_app", configure) as http:
        for _ in range(2):
            assert (await http.post("/it", headers={"idempotency-key": "a"})).json() == data


@asynccontextmanager
async def sender_to(configure):
    async with hosted("server", configure) as http:
        peer = HttpSender(url=str(http.base_url), routes={"get": "GET /it"})
        async with HostBuilder(startup(lambda app: app.route_outbound("get", to=peer))).build() as host:
            yield await host.get(MessageSender)


@pytest.mark.parametrize("wanted", [Content, Content | None])
async def test_a_sender_gets_the_raw_reply(wanted, path):
    sent = [
        Content(LARGE, "image/png", filename='é "1".png'),
        Content(b'{"a": 1}\n' * 999, "application/x-ndjson", filename="a b"),
        Content(b"", "a/b"),
        Content(b"", "a/b", filename="<a>"),
    ]
    replies = iter([*sent, Content.file(path)])
    async with sender_to(serving(lambda: next(replies), compression=True)) as sender:
        for content in sent:
            assert (await sender.send("get", None, response_type=wanted)).payload == content
        assert (await sender.send("get", None, response_type=wanted)).status == "service-unavailable"


async def test_a_reply_is_not_lost_for_a_name_that_cannot_be_read():
    names = {
        "filename=a; filename*=idna''b": "a",
        "filename*=%00''b; filename=a": "a",
        "filename*=a; filename*0=b": None,
    }
    headers = {}
    async with sender_to(serving(lambda: Content(b"x", "a/b"), headers=headers)) as sender:
        for parameters, name in names.items():
            headers["content-disposition"] = f"attachment; {parameters}"
            assert (await sender.send("get", None, response_type=Content)).payload == Content(
                b"x", "a/b", name
            )


async def test_any_range_or_condition_gets_the_bytes_that_the_reply_names(path):
    path.write_bytes(SMALL)
    choose, codes = random.Random(3), set()
    conditions = ["if-range", "if-match", "if-none-match", "if-modified-since", "if-unmodified-since"]
    numbers = ["", "0", "7", "1023", "1024", "9" * 29, "1,2", "x"]
    async with hosted("asgi_app", serving(lambda: Content.file(path))) as http:
        own = (await http.get("/it")).headers
        words = [own["etag"], own["last-modified"], "W/", '"', ",", "*", ":", "9" * 30]
        for _ in range(100):
            first, last = choose.choices(numbers, k=2)
            condition = {choose.choice(conditions): "".join(choose.choices(words, k=choose.randrange(3)))}
            reply = await http.get("/it", headers={"range": f"bytes={first}-{last}", **condition})
            codes.add(reply.status_code)
            if reply.status_code == 206:
                wanted = SMALL[int(first) : int(last or 1024) + 1] if first else SMALL[-int(last) :]
                assert reply.content == wanted
            elif reply.status_code == 200:
                assert reply.content == SMALL
    assert codes == {200, 206, 304, 412, 416}


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.text(min_size=1))
async def test_any_name_gives_one_plain_header(name):
    async with TestHost(startup(serving(lambda: Content(b"", "a/b", filename=name)))) as host:
        header = (await host.http.get("/it")).headers["content-disposition"]
    assert header.isascii()
    assert header.isprintable()
    assert header.count('"') == 2
    assert header.count(";") <= 2
    assert not {"/", "\\"} & set(header)


class Summary(BaseModel):
    pages: int


class Secret(Summary):
    secret: int = 1


async def test_a_union_answers_either_way_and_openapi_says_so():
    payloads = iter([Content(b"a", "a/b"), Secret(pages=2)])
    async with hosted("asgi_app", serving(lambda: next(payloads), returns=Content | Summary | None)) as http:
        assert [(await http.get("/it")).text for _ in range(2)] == ["a", '{"pages":2}']
        responses = (await http.get("/benzene/spec?type=openapi")).json()["paths"]["/it"]["get"]["responses"]
    assert "304" in responses
    assert responses["2XX"]["content"] == {
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
        "*/*": {"schema": {}},  # It may be JSON, which a validator would not take for a string.
        "application/json": {"schema": {"$ref": "#/components/schemas/Summary"}},
    }
