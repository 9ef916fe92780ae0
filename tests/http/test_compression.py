import asyncio
import zlib
from collections.abc import AsyncIterator

import pytest

from benzene import Content
from benzene_hosting.http import Cors
from tests.http.support import HOSTS, hosted
from tests.http.test_content import pieces, serving

TEXT = "a,b,c\n" * 1000


@pytest.mark.parametrize("kind", HOSTS)
@pytest.mark.parametrize("times", [1, 100])
async def test_text_is_compressed(kind, times):
    text = TEXT * times
    payloads = iter([[text], Content(text, "text/csv"), Content(pieces(text, "", "d"), "text/csv")])
    async with hosted(kind, serving(lambda: next(payloads), returns=object, compression=True)) as http:
        replies = [await http.get("/it") for _ in range(3)]
    assert [replies[0].json(), replies[1].text, replies[2].text] == [[text], text, text + "d"]
    for reply in replies:
        assert (reply.headers["content-encoding"], reply.headers["vary"]) == ("gzip", "accept-encoding")
        assert int(reply.headers.get("content-length", 0)) < len(text) / 10


async def test_it_is_off_by_default():
    async with hosted("server", serving(lambda: Content(TEXT, "text/csv"))) as http:
        assert not {"content-encoding", "vary"} & (await http.get("/it")).headers.keys()


async def test_the_client_chooses():
    cors = Cors(allowed_origins=["https://a.example"])
    async with hosted(
        "server", serving(lambda: Content(TEXT, "text/csv"), compression=True, cors=cors)
    ) as http:
        for accepted in ("", "br", "gzip;q=0", "gzip; q=0.0, *", "*;q=0", "br, GZIP;q=0.5", "*"):
            reply = await http.get(
                "/it", headers={"accept-encoding": accepted, "origin": "https://a.example"}
            )
            assert ("content-encoding" in reply.headers) == (accepted in ("br, GZIP;q=0.5", "*"))
            assert (reply.text, reply.headers["vary"].lower()) == (TEXT, "origin, accept-encoding")


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (Content("a" * 1023, "text/csv"), {}),
        (Content(TEXT, "image/png"), {}),
        (Content(TEXT, "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"), {}),
        (Content(TEXT, "text/event-stream"), {}),
        (Content(TEXT, "text/csv"), {"etag": '"1"'}),
        (Content(TEXT, "text/csv"), {"cache-control": "private, no-transform"}),
        (Content(TEXT, "text/csv"), {"content-encoding": "identity"}),
    ],
)
async def test_what_is_left_alone(content, headers):
    async with hosted("server", serving(lambda: content, headers=headers, compression=True)) as http:
        reply = await http.get("/it")
    assert (reply.content, reply.num_bytes_downloaded) == (content.data, len(content.data))
    assert reply.headers.get("etag") == headers.get("etag")


async def test_a_file_keeps_its_length_and_its_ranges(tmp_path):
    (path := tmp_path / "a.csv").write_text(TEXT)
    async with hosted("server", serving(lambda: Content.file(path), compression=True)) as http:
        whole = await http.get("/it")
        part = await http.get("/it", headers={"range": "bytes=6-", "if-range": whole.headers["etag"]})
    assert (whole.num_bytes_downloaded, part.num_bytes_downloaded) == (len(TEXT), len(TEXT) - 6)


async def test_head_and_a_weak_tag_agree_with_get():
    configure = serving(lambda: Content(TEXT, "text/csv"), headers={"etag": 'W/"1"'}, compression=True)
    async with hosted("server", configure) as http:
        head, got = await http.head("/it"), await http.get("/it")
        held = await http.get("/it", headers={"if-none-match": got.headers["etag"]})
    assert (head.content, head.headers["content-encoding"], got.text) == (b"", "gzip", TEXT)
    assert "content-length" not in head.headers
    assert (held.status_code, held.headers["vary"]) == (304, "accept-encoding")
    assert "content-encoding" not in held.headers


@pytest.mark.parametrize(("accept", "first"), [("text/event-stream", b"data: 1\n\n"), ("*/*", b"1\n")])
async def test_a_stream_is_not_held_back(accept, first):
    has_head = asyncio.Event()

    async def numbers():
        await has_head.wait()
        yield 1
        await asyncio.Future()

    async with (
        hosted("server", serving(numbers, returns=AsyncIterator[int], compression=True)) as http,
        http.stream("GET", "/it", headers={"accept": accept}) as reply,
    ):
        has_head.set()
        chunk = await anext(reply.aiter_raw())
    assert (zlib.decompressobj(31).decompress(chunk) if accept == "*/*" else chunk) == first
