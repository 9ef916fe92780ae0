"""Forms and uploads."""

import asyncio
import hashlib
import os
import random
import tempfile
import threading
import tracemalloc
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Annotated, Any, Literal
from unittest.mock import ANY

import openapi_spec_validator
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, field_validator

from benzene import FromHeader, Result, Upload, message
from benzene_hosting.auth import Authenticator
from benzene_hosting.http import Http, http_endpoint
from benzene_hosting.idempotency import Idempotency, MemoryIdempotencyStore
from benzene_hosting.limits import RateLimit, Retry, Timeout
from benzene_hosting.testing import TestHost
from tests.http.support import HOSTS, hosted
from tests.http.wire import connected, head, listening
from tests.servers import wait_until_async
from tests.support import startup

MIB = 1024 * 1024
LARGE = bytes(range(256)) * 8192
URLENCODED = {"content-type": "application/x-www-form-urlencoded"}
MULTIPART = {"content-type": "multipart/form-data; boundary=edge"}
END = b"--edge--\r\n"


@dataclass
class Address:
    city: str
    proof: Upload | None = None


class Person(BaseModel):
    person_id: int = 0
    name: str
    age: int | None = None
    tags: list[str] = []
    agrees: bool = False


class AddPhotos(BaseModel):
    album_id: int
    photo: Upload = Field(description="The picture.")
    cover: Upload | None = None
    pages: list[Upload] = Field([], max_length=3)
    caption: str = ""
    address: Address | None = None

    @field_validator("photo")
    @classmethod
    def is_not_empty(cls, photo):
        if not photo.size:
            raise ValueError("The photo is empty")
        return photo


async def told(upload):
    digest = hashlib.sha256()
    async for chunk in upload:
        digest.update(chunk)
    return [upload.filename, upload.content_type, digest.hexdigest()]


def telling(name, data, kind="image/png"):
    return [name, kind, hashlib.sha256(data).hexdigest()]


@message("person:save")
@http_endpoint("POST", "/people")
@http_endpoint("PUT", "/people/{person_id}")
async def save(request: Person) -> Result[Person]:
    return Result.ok(request)


@message("photos:add")
@http_endpoint("POST", "/albums/{album_id}")
async def add(request: AddPhotos) -> Result[dict]:
    uploads = filter(None, [request.photo, request.cover, *request.pages])
    files = [await told(each) for each in uploads]
    return Result.ok({"album": request.album_id, "caption": request.caption, "files": files})


@message("hook")
@http_endpoint("POST", "/hook")
async def hook(request: bytes) -> Result[str]:
    return Result.ok(request.decode())


def taking(request_type):
    @message("take")
    @http_endpoint("POST", "/take")
    async def take(request: request_type) -> Result[request_type]:
        return Result.ok(request)

    return take


def service(*handlers, use=(), kind="asgi_app", **limits):
    def configure(app):
        app.add_handlers(save, add, hook, *handlers).mount(Http(host="127.0.0.1", **limits))
        for each in use:
            app.use(each)

    return hosted(kind, configure)


def part(name, data, filename=None):
    more = "" if filename is None else f'; filename="{filename}"\r\ncontent-type: image/png'
    return f'--edge\r\ncontent-disposition: form-data; name="{name}"{more}\r\n\r\n'.encode() + data + b"\r\n"


def photo(data=b"png", name="a.png"):
    return {"photo": (name, data, "image/png")}


def errors(reply):
    assert reply.status_code == 422, reply.text
    return [error["field"] for error in reply.json()["errors"]]


class Sent:
    """A body in pieces, which notes how many of them were asked for."""

    def __init__(self, *pieces):
        self.pieces, self.taken = pieces, 0

    async def __aiter__(self):
        for piece in self.pieces:
            self.taken += 1
            yield await piece() if callable(piece) else piece


def unfinished(*more):
    """Enough of a file to put it on disk."""
    return Sent(part("photo", LARGE, "a.png"), *more)


@pytest.fixture(autouse=True)
def spooled(monkeypatch):
    """The temporary files that were made. None may be left open."""
    made, make = [], tempfile.TemporaryFile

    def noted(*arguments, **options):
        made.append(file := make(*arguments, **options))
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    yield made
    assert all(file.closed for file in made)


until = partial(wait_until_async, timeout=30, interval=0.005)


@pytest.mark.parametrize("kind", HOSTS)
async def test_a_form_fills_a_request_on_every_host(kind, spooled):
    async with service(kind=kind) as http:
        sent = {"name": "Zoë & co", "age": "", "tags": ["a", "b"], "agrees": "on", "person_id": "1"}
        saved = {"personId": 7, "name": "Zoë & co", "age": None, "tags": ["a", "b"], "agrees": True}
        assert (await http.put("/people/7?Name=query", data=sent)).json() == saved
        assert (await http.put("/people/7", data=sent, files={"unknown": b"x"})).json() == saved
        assert (await http.post("/people?age=3", data={"name": "a"})).json()["age"] == 3

        for data in (b"\xff\x00\r\n--", LARGE):
            pages = [("pages", (name, data[:n], "image/png")) for n, name in enumerate(("0", "../é.png"))]
            reply = await http.post("/albums/3", data={"caption": "é"}, files=[*photo(data).items(), *pages])
            files = [telling("a.png", data), telling("0", b""), telling("../é.png", data[:1])]
            assert reply.json() == {"album": 3, "caption": "é", "files": files}
        assert [file.closed for file in spooled] == [True]

        reply = await http.post("/albums/3", json={"photo": {"contentType": "image/png", "data": "YQ=="}})
        assert reply.json()["files"] == [telling("", b"a")]


@pytest.mark.parametrize("kind", HOSTS)
async def test_json_and_raw_bodies_are_not_taken_for_forms(kind):
    async with service(kind=kind) as http:
        for headers in (URLENCODED, MULTIPART, {"content-type": "multipart/form-data"}):
            for body in (b'{"name":"a=b&c"}', b'\xef\xbb\xbf \n{"name": "a=b&c"}'):
                assert (await http.post("/people", content=body, headers=headers)).json()["name"] == "a=b&c"
        reply = await http.post("/people", content=b'{"name":', headers=URLENCODED)
        assert (reply.status_code, "JSON" in reply.text) == (400, True)
        for headers, body in ((URLENCODED, b"b=%41&a=1"), (MULTIPART, part("a", b"1", "a") + END)):
            assert (await http.post("/hook", content=body, headers=headers)).json() == body.decode()


@pytest.mark.parametrize(("kind", "body"), [(int, b"5"), (str, b'"a=b"'), (list[str], b'["a=b"]')])
async def test_a_bare_json_value_is_not_taken_for_a_form(kind, body):
    async with service(taking(kind)) as http:
        assert (await http.post("/take", content=body, headers=URLENCODED)).content == body


async def test_middleware_sees_the_bytes_of_a_form_without_files_and_may_replace_them():
    async def replace(context, next):
        assert context.body == b"user=Ann"
        context.body = {"name": "Ann"}
        await next()

    async with service(use=[replace]) as http:
        assert (await http.post("/people", data={"user": "Ann"})).json()["name"] == "Ann"


async def test_text_is_utf8():
    async with service() as http:
        assert (await http.post("/people", content="name=é", headers=URLENCODED)).json()["name"] == "é"
        assert (await http.post("/people", content="name=%E9", headers=URLENCODED)).status_code == 400
        for charset in ("utf-8", "cp1252", "shift_jis"):
            body = part("photo", LARGE, "a") + part("caption", "“a”".encode(charset)) + END
            reply = await http.post("/albums/3", content=body, headers=MULTIPART)
            assert reply.json().get("caption") == "“a”" if charset == "utf-8" else "UTF-8" in reply.text


async def test_a_file_from_dotnet_has_its_name():
    names = b"filename=\"=?utf-8?B?w6kucG5n?=\"; filename*=utf-8''%C3%A9.png"
    body = b"--edge\r\nContent-Disposition: form-data; name=photo; %s\r\n\r\na\r\n" % names + END
    async with service(taking(Upload)) as http:
        assert (await http.post("/take", content=body, headers=MULTIPART)).json()["filename"] == "é.png"


class Order(BaseModel):
    count: int = 5
    due: date = date(2030, 1, 2)
    note: str = "none"
    tags: list[str] = []
    sizes: list[int] = Field([], alias="size[]")
    stock: dict[int, int] = {}
    person: Person | None = None
    lines: list[Person] = []
    scans: list[Upload] = []


@pytest.mark.parametrize(
    ("body", "filled"),
    [
        ("tags[]=a&tags%5B%5D=b", {"tags": ["a", "b"]}),
        ("tags[0]=a&tags[1]=b", {"tags": ["a", "b"]}),
        ("size[]=1&size[]=2", {"size[]": [1, 2]}),
        ("stock[7]=1&stock[8]=", {"stock": {"7": 1}}),
        (
            "person[name]=a&person[tags][]=b&person.agrees=&person[other]=c",
            {"person": {"personId": 0, "name": "a", "age": None, "tags": ["b"], "agrees": False}},
        ),
        ("count=&due=&note=&other[a]=1", {"count": 5, "due": "2030-01-02", "note": ""}),
    ],
)
async def test_brackets_and_blanks(body, filled):
    async with service(taking(Order)) as http:
        order = (await http.post("/take", content=body, headers=URLENCODED)).json()
        assert {name: order.get(name) for name in filled} == filled


@pytest.mark.parametrize("name", ["lines[0][name]", "lines[0].name", "lines.0.name", "note[en]", "scans[]"])
async def test_text_that_a_field_has_no_place_for_is_refused(name):
    async with service(taking(Order)) as http:
        reply = await http.post("/take", data={name: "a"})
        assert errors(reply) == ["/" + name.partition("[")[0].partition(".")[0]]


async def test_files_may_have_brackets_in_their_names():
    async with service(taking(Order)) as http:
        for names in (("scans[]", "scans[]"), ("scans[0]", "scans[1]")):
            reply = await http.post("/take", files=[(name, photo()["photo"]) for name in names])
            assert reply.json()["scans"] == [WIRE, WIRE]
        for name in ("scans[0][file]", "person[photo]"):
            assert (await http.post("/take", files={name: b"a"})).status_code == 422


@pytest.mark.parametrize("is_multipart", [False, True])
async def test_the_last_of_a_repeated_name_counts_in_a_form_and_not_in_a_query(is_multipart):
    class Inner(BaseModel):
        ok: bool | None = None

    class Choices(BaseModel):
        ok: bool = False
        count: int = 7
        tags: list[str] = []
        inner: Inner = Inner()

    data = {"ok": ["0", "1"], "count": ["1", ""], "tags": ["a", "b"], "inner[ok]": ["1", "0"]}
    async with service(taking(Choices)) as http:
        reply = await http.post("/take", data=data, files={"other": b""} if is_multipart else None)
        assert reply.json() == {"ok": True, "count": 7, "tags": ["a", "b"], "inner": {"ok": True}}
        assert (await http.post("/take?ok=0&ok=1", data={"count": "1"})).status_code == 422


async def test_names_stay_as_they_are_for_a_dict():
    async with service(taking(dict)) as http:
        assert (await http.post("/take", data={"a[]": "", "b[c]": "1"})).json() == {"a[]": "", "b[c]": "1"}


@pytest.mark.parametrize(
    ("kind", "default", "body", "expected"),
    [
        (str, (), "csrf=x&value=a", "a"),
        (str, (), "csrf=x", 422),
        (int, (10,), "csrf=1", 10),
        (int, (10,), "value=", 10),
        (list[int], (), "value[]=1&value[]=2&csrf=x", [1, 2]),
        (dict[str, str], (), "a=b", {"a": "b"}),
        (bool, (False,), "value=0&value=1", True),
        (bool, (False,), "value=true&value=False", True),
        (bool, (True,), "value=0&value=false", False),
        (bool | None, (), "value=on&value=", True),
        (Literal[True], (), "value=true&value=false", True),
        (int, (), "value=1&value=0", 0),
        (dict[str, bool], (), "a=0&a=1", {"a": True}),
        (dict, (), "a=0&a=1", {"a": ["0", "1"]}),
    ],
)
async def test_a_lone_parameter_takes_the_field_of_its_name(kind, default, body, expected):
    async def lone(value: kind) -> Result[kind]:
        return Result.ok(value)

    lone.__defaults__ = default
    async with service(message("lone")(http_endpoint("POST", "/lone")(lone))) as http:
        reply = await http.post("/lone", content=body, headers=URLENCODED)
        assert (reply.json() if reply.is_success else reply.status_code) == expected


async def test_a_lone_parameter_ignores_a_file_of_another_name():
    async def lone(email: str = "none") -> Result[str]:
        return Result.ok(email)

    async with service(message("lone")(http_endpoint("POST", "/lone")(lone))) as http:
        assert (await http.post("/lone", data={"email": "a"}, files={"other": b"b"})).json() == "a"
        assert (await http.post("/lone", files={"email": b"b"})).status_code == 422


@pytest.mark.parametrize(
    ("parts", "fields"),
    [
        ([part("caption", b"a")], ["/photo"]),
        ([part("photo", b"", "")], ["/photo"]),
        ([part("photo", b"", "empty.png")], ["/photo"]),
        ([part("photo", b"a.png")], ["/photo"]),
        ([part("photo", b"a", "a")] * 2, ["/photo"]),
        ([part("photo", b"a", "a"), part("caption", b"a", "a")], ["/caption"]),
        ([part("photo", b"a", "a"), part("address.proof", b"a", "a")], ["/address"]),
        ([part("photo", LARGE, "a"), *[part("pages", b"a", "a")] * 4], ["/pages"]),
    ],
)
async def test_an_error_points_at_its_field(parts, fields):
    async with service() as http:
        assert (
            errors(await http.post("/albums/3", content=b"".join(parts) + END, headers=MULTIPART)) == fields
        )
        assert errors(await http.post("/people", data={"age": "old"})) == ["/name", "/age"]


async def test_a_form_that_lacks_its_enctype_is_told_so():
    async with service() as http:
        reply = await http.post("/albums/3", data={"photo": "a.png"})
        assert (errors(reply), "multipart/form-data" in reply.text) == (["/photo"], True)
    for kind in (Upload, list[Upload]):
        async with service(taking(kind)) as http:
            reply = await http.post("/take", data={"photo": "a.png"})
            assert (errors(reply), "multipart/form-data" in reply.text) == ([""], True)


@pytest.mark.parametrize("filename", ["", None])
async def test_an_empty_file_input_is_no_file(filename):
    body = part("Photo", b"a", "a") + part("cover", b"", filename) + part("pages", b"", filename) + END
    async with service() as http:
        reply = await http.post("/albums/3", content=body, headers=MULTIPART)
        assert reply.json()["files"] == [telling("a", b"a")]


async def test_a_form_fills_parameters_by_name_but_never_a_header():
    @message("sign")
    @http_endpoint("POST", "/sign/{page}")
    async def sign(page: int, scan: Upload, by: Annotated[str, FromHeader("x-by")] = "") -> Result[list]:
        return Result.ok([page, scan.size, by])

    async with service(sign) as http:
        assert (await http.post("/sign/2", data={"by": "form"}, files={"scan": b"abc"})).json() == [2, 3, ""]


async def test_a_chunked_body_goes_to_disk_whatever_length_it_claims(spooled):
    async with service() as http:
        headers = MULTIPART | {"content-length": "5", "transfer-encoding": "chunked"}
        assert (await http.post("/albums/3", content=unfinished(END), headers=headers)).is_success
    assert spooled


@dataclass
class Pages:
    scanned_pages: list[Upload] = field(default_factory=list)


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    photo: Upload
    count: int = 0


WIRE = {"filename": "a.png", "contentType": "image/png", "data": "cG5n"}


@pytest.mark.parametrize(
    ("kind", "name", "expected"),
    [
        (Upload, "any", WIRE),
        (list[Upload], "any", [WIRE]),
        (Pages, "scanned_pages", {"scannedPages": [WIRE]}),
        (Closed, "photo", {"photo": WIRE, "count": 2}),
        (Closed, "other", None),
        (dict, "other", None),
    ],
)
async def test_other_kinds_of_request(kind, name, expected):
    async with service(taking(kind)) as http:
        reply = await http.post("/take", data={"count": "2"}, files={name: photo()["photo"]})
        assert reply.json() == expected if expected else errors(reply) == ["/other"]


@pytest.mark.parametrize(
    "body",
    [
        part("photo", LARGE, "a"),
        part("photo", LARGE, "a") + part("caption", b"cut"),
        part("photo", LARGE, "a") + b"--edge\r\nno header\r\n\r\n" + END,
        part("photo", LARGE, "a") + b"--edge\r\ncontent-disposition: form-data\r\n\r\n\r\n" + END,
        part("photo", b"YQ==", "a").replace(b"content-type: image/png", b"content-transfer-encoding: base64")
        + END,
        part("caption", b"=E2=82=AC1").replace(
            b'"\r\n', b'"\r\ncontent-transfer-encoding: quoted-printable\r\n'
        )
        + END,
        b"--edge",
    ],
    ids=len,
)
async def test_a_broken_form_is_a_bad_request(body):
    async with service() as http:
        assert (await http.post("/albums/3", content=body, headers=MULTIPART)).status_code == 400


async def test_any_name_below_a_list_fills_it_or_is_refused():
    choose, codes = random.Random(1), set()
    steps = [".", "[", "]", "0", "city", "%C2%B2", "%ff", "%00"]
    async with service() as http:
        for _ in range(100):
            name = "tags" + choose.choice(".[") + "".join(choose.choices(steps, k=choose.randrange(4)))
            reply = await http.post("/people", content=f"name=a&{name}=1", headers=URLENCODED)
            codes.add(reply.status_code)
            assert not reply.is_success or reply.json()["tags"] == ["1"], name
    assert codes == {200, 400, 422}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([b"\r\n", b"--", b"--edg", b"\r", b"\xff", b"a"]), min_size=1),
    st.integers(1, 40),
)
async def test_a_file_arrives_whole_however_it_is_cut(pieces, step):
    data = b"".join(pieces)
    body = part("photo", data, "a") + END
    async with service() as http:
        sent = Sent(*(body[at : at + step] for at in range(0, len(body), step)))
        reply = await http.post("/albums/3", content=sent, headers=MULTIPART)
        assert reply.json()["files"] == [telling("a", data)]


@pytest.mark.parametrize(
    ("limit", "piece", "said"),
    [
        ({"max_form_files": 2}, part("pages", b"a", "a"), "2 files"),
        ({"max_form_fields": 2}, part("caption", b"a"), "2 fields"),
        ({"max_form_field_size": 10}, part("caption", b"a" * 11), "10 bytes"),
        ({"max_body_size": 1000}, part("caption", b"a" * 400), "1000 bytes"),
        ({"max_upload_size": 3 * MIB}, part("pages", LARGE, "a"), f"{3 * MIB} bytes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_form_past_a_limit_is_refused_at_once(limit, piece, said):
    async with service(use=[Retry(statuses=["bad-request"])], **limit) as http:
        reply = await http.post("/albums/3", content=(sent := Sent(*[piece] * 50, END)), headers=MULTIPART)
        assert (reply.status_code, said in reply.text) == (413, True)
        assert sent.taken < 6


@pytest.mark.parametrize("step", [7_001, 65_536, 10**7])
async def test_files_of_mixed_sizes_arrive_whole_and_only_the_large_go_to_disk(step, spooled):
    @message("digests")
    @http_endpoint("POST", "/digests")
    async def digests(note: str, files: list[Upload]) -> Result[list[str]]:
        return Result.ok([note, *[hashlib.sha256(await each.read()).hexdigest() for each in files]])

    files = [os.urandom(size) for size in (900_000, 10, 0, 1_300_000, 3_000, 40_000)]
    body = b"".join([*(part("files", each, "a") for each in files), part("note", b"last"), b"--edge--"])
    pieces = Sent(*(body[at : at + step] for at in range(0, len(body), step)))
    async with service(digests) as http:
        headers = {"content-type": "multipart/form-data; boundary=edge"}
        reply = await http.post("/digests", content=pieces, headers=headers)
    assert reply.json() == ["last", *(hashlib.sha256(each).hexdigest() for each in files)]
    assert len(spooled) == 3


async def test_the_limits_hold_for_forms_without_files():
    async with service(max_form_fields=2, max_form_field_size=4, max_body_size=500) as http:
        for files in (None, {"unknown": b""}):
            codes = [
                (await http.post("/people", data=data, files=files)).status_code
                for data in ({"name": "abcd", "age": 1}, {"name": "abcde"}, {"name": "a", "tags": ["a", "b"]})
            ]
            assert codes == [200, 413, 413]
        assert (await http.post("/people", files=photo(LARGE))).status_code == 413
        assert (await http.post("/albums/3", files=photo(LARGE))).status_code == 200


async def test_a_declared_length_past_the_limit_is_refused_unread():
    async with service(max_upload_size=100) as http:
        for length in ("101", "9" * 5000):
            headers = MULTIPART | {"content-length": length}
            assert (
                await http.post("/albums/3", content=(sent := Sent(END)), headers=headers)
            ).status_code == 413
            assert not sent.taken


@pytest.mark.parametrize(
    "limits",
    [{"max_upload_size": 3 * MIB, "max_upload_space": 1}, {"max_body_size": MIB, "max_body_memory": 1}],
)
async def test_uploads_share_the_disk_and_the_memory(limits, spooled):
    go = asyncio.Event()

    async def end():
        await go.wait()
        return END

    async with service(**limits) as http:
        first = asyncio.create_task(http.post("/albums/3", content=unfinished(end), headers=MULTIPART))
        await until(lambda: spooled)
        reply = await http.post("/albums/3", files=photo(LARGE))
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        assert (await http.post("/albums/3", files=photo())).status_code == 200
        go.set()
        assert (await first).status_code == 200
        assert (await http.post("/albums/3", files=photo(LARGE))).status_code == 200


class Nobody(Authenticator):
    async def authenticate(self, context):
        return None


@pytest.mark.parametrize(
    ("use", "headers", "code"),
    [
        ([Nobody()], {}, 401),
        ([RateLimit(limit=1, per=3600)], {}, 429),
        ([], {"origin": "https://a.example"}, 403),
    ],
)
async def test_a_caller_who_is_refused_stores_nothing(use, headers, code):
    async with service(use=use) as http:
        await http.post("/albums/3", files=photo())
        reply = await http.post("/albums/3", content=(sent := unfinished(END)), headers=MULTIPART | headers)
        assert (reply.status_code, sent.taken) == (code, 0)


@pytest.mark.parametrize(
    ("use", "limits", "code"), [([], {"stall_timeout": 0.3}, 408), ([Timeout(seconds=0.3)], {}, 504)]
)
async def test_an_upload_that_stalls_is_given_up_and_not_retried(use, limits, code):
    attempts = []

    async def count(context, next):
        attempts.append(context)
        await next()

    async with service(use=[Retry(delay=0), *use, count], **limits) as http:
        reply = await http.post("/albums/3", content=unfinished(asyncio.Future), headers=MULTIPART)
        assert (reply.status_code, len(attempts)) == (code, 1)


async def test_a_client_that_leaves_in_mid_upload_leaves_nothing(spooled):
    lines = (f"content-type: {MULTIPART['content-type']}", f"content-length: {9 * MIB}")
    async with listening(add) as port:
        async with connected(port, head(*lines, method="POST", path="/albums/3")) as client:
            client.send(part("photo", LARGE, "a"))
            await until(lambda: spooled)
        await until(lambda: spooled[0].closed)


@pytest.mark.parametrize("outcome", ["raises", "is cancelled"])
async def test_files_are_deleted_whatever_becomes_of_the_handler(outcome, spooled):
    kept = []

    @message("keep")
    @http_endpoint("POST", "/keep")
    async def keep(request: Upload) -> None:
        kept.append(request)
        if outcome == "raises":
            raise RuntimeError
        await asyncio.Future()

    async with service(keep) as http:
        call = asyncio.create_task(http.post("/keep", files=photo(LARGE)))
        await until(lambda: kept)
        if outcome == "is cancelled":
            call.cancel()
        await asyncio.wait([call])
        assert [file.closed for file in spooled] == [True]
        with pytest.raises(ValueError, match="closed"):
            await kept[0].read()


@pytest.mark.parametrize("data", [b"small", LARGE], ids=len)
async def test_each_attempt_reads_the_whole_file(data):
    seen = []

    @message("store")
    @http_endpoint("POST", "/store")
    def store(request: Upload) -> Result[None]:
        with request.file as file:
            seen.append(file.read())
        return Result.ok() if len(seen) % 3 == 0 else Result.service_unavailable()

    async with TestHost(
        startup(lambda app: app.add_handlers(store).use(Retry(delay=0)).mount(Http()))
    ) as host:
        assert (await host.http.post("/store", files=photo(data))).is_success
        assert (await host.invoke("store", Upload(data))).is_successful
    assert seen == [data] * 6


async def test_a_slow_upload_keeps_no_thread_from_plain_handlers(spooled):
    @message("store")
    @http_endpoint("POST", "/store")
    def store(request: Upload) -> Result[str]:
        return Result.ok(threading.current_thread().name)

    application = startup(lambda app: app.add_handlers(store).mount(Http()))
    async with TestHost(application, config={"benzene:host:threads": 1}) as host, asyncio.timeout(30):
        slow = asyncio.create_task(
            host.http.post("/store", content=unfinished(asyncio.Future), headers=MULTIPART)
        )
        await until(lambda: spooled)
        assert (await host.http.post("/store", files=photo())).json().startswith("benzene")
        slow.cancel()
        await asyncio.wait([slow])


@pytest.mark.parametrize("kind", HOSTS)
@pytest.mark.parametrize("data", [b"small", LARGE], ids=len)
@pytest.mark.parametrize("caller", [None, lambda context: "one"], ids=["anyone", "known"])
async def test_idempotency_compares_what_a_form_holds(kind, data, caller):
    @message("store")
    @http_endpoint("POST", "/store")
    async def store(request: Closed) -> Result[list]:
        return Result.ok([os.urandom(8).hex(), len(request.photo.file.read())])

    async with service(
        store, use=[Idempotency(store=MemoryIdempotencyStore(), caller=caller)], kind=kind
    ) as http:

        def post(files, count="1"):  # httpx gives each a boundary of its own.
            return http.post("/store", data={"count": count}, files=files, headers={"idempotency-key": "k"})

        first = (await post(photo(data))).json()
        assert first[1] == len(data)
        assert (await post(photo(data))).json() == first
        for other in (post(photo(data[:-1] + b"?")), post(photo(data, "b.png")), post(photo(data), "2")):
            assert (await other).status_code == 409


@pytest.mark.parametrize("kind", [Upload, Any])
async def test_an_upload_is_one_value_and_no_stream(kind):
    use = Idempotency(store=MemoryIdempotencyStore())
    async with TestHost(startup(lambda app: app.add_handlers(taking(kind)).use(use))) as host:
        key = {"idempotency-key": "k"}
        first, repeat, other = [await host.invoke("take", Upload(data), key) for data in (b"a", b"a", b"b")]
        assert first.payload == Upload(b"a")
        assert repeat.payload in (Upload(b"a"), WIRE | {"filename": "", "data": "YQ==", "contentType": ANY})
        assert other.status == "conflict"


async def test_memory_stays_flat():
    chunk = LARGE[: 64 * 1024]
    sent = Sent(part("photo", b"", "a")[:-2], *[chunk] * 1024, b"\r\n" + END)
    async with service() as http:
        await http.post("/albums/3", files=photo(LARGE))
        tracemalloc.start()
        try:
            reply = await http.post("/albums/3", content=sent, headers=MULTIPART)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert reply.json()["files"] == [telling("a", chunk * 1024)]
    assert peak < 8 * MIB


async def test_openapi_describes_the_form():
    async with service(taking(list[Upload])) as http:
        document = (await http.get("/benzene/spec?type=openapi")).json()
    openapi_spec_validator.validate(document)

    def content(path):
        return document["paths"][path]["post"]["requestBody"]["content"]

    assert list(content("/people")) == ["application/json"]
    assert list(content("/albums/{album_id}")) == ["multipart/form-data"]
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    form = content("/albums/{album_id}")["multipart/form-data"]["schema"]
    assert form["required"] == ["photo"]
    assert form["properties"] == {
        "photo": file | {"description": "The picture."},
        "cover": file,
        "pages": {"type": "array", "items": file, "maxItems": 3},
        "caption": {"type": "string", "default": ""},
        "address.city": {"type": "string"},
    }
    assert content("/take")["multipart/form-data"]["schema"]["properties"]["file"]["items"] == file
