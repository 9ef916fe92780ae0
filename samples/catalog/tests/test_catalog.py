"""The back office as its own team would test it."""

import csv
import runpy
import time
from io import BytesIO, StringIO

import pytest
from PIL import Image

from benzene import StartupError
from benzene_hosting import HostBuilder
from benzene_hosting.testing import TestHost
from samples.catalog import CatalogStartup, passwords
from samples.catalog.storage import ProductStore
from samples.catalog.tests.support import BROWSER, PASSWORD, picture, settings


@pytest.fixture
async def host(tmp_path):
    async with TestHost(CatalogStartup, config=settings(tmp_path)) as host:
        host.http.base_url = "https://localhost"  # httpx returns a `Secure` cookie only over HTTPS.
        yield host


@pytest.fixture
def stranger(host):
    return host.http


@pytest.fixture
async def staff(stranger):
    assert (await stranger.post("/sign-in", data={"password": PASSWORD})).status_code == 303
    return stranger


async def add(http, name="Tea", photo=None, **more):
    files = photo and {"photo": ("../photo.png", photo, "image/png")}
    return await http.post("/products", data={"name": name, "stock": "3"}, files=files, **more)


async def names(http, **query):
    return [each["name"] for each in (await http.get("/products.json", params=query)).json()["products"]]


def test_it_does_not_start_without_its_secrets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StartupError, match=r"(?s)CATALOG__PASSWORD_HASH.*CATALOG__SECRET_KEY"):
        HostBuilder(CatalogStartup).build()


def test_its_command_makes_the_secrets(monkeypatch, capsys):
    monkeypatch.setattr("getpass.getpass", lambda prompt: PASSWORD)
    runpy.run_module("samples.catalog")
    made = dict(line.split("=") for line in capsys.readouterr().out.splitlines())
    assert passwords.matches(PASSWORD, made["CATALOG__PASSWORD_HASH"])
    HostBuilder(CatalogStartup).with_config(made).build()


@pytest.mark.parametrize("path", ["/", "/products", "/products.json", "/products.csv", "/products/1/photo"])
async def test_a_stranger_sees_nothing(stranger, path):
    assert (await stranger.get(path)).status_code == 401
    assert (await stranger.get(path, headers=BROWSER)).headers["location"].startswith("/sign-in?next=")


@pytest.mark.parametrize(("path", "code"), [("/products?q=%ff", 400), ("/benzene/health", 401)])
async def test_a_browsers_odd_request_is_no_fault_of_the_service(stranger, path, code):
    assert (await stranger.get(path, headers=BROWSER)).status_code == code


async def test_a_stranger_signs_in_and_comes_back(stranger):
    form = await stranger.get("/products?q=a%26b&page=2", headers=BROWSER, follow_redirects=True)
    assert form.url.path == "/sign-in"
    wrong = await stranger.post(form.url, data={"password": "x"}, headers=BROWSER, follow_redirects=True)
    assert wrong.url == form.url and "That is not the password." in wrong.text
    assert not stranger.cookies
    page = await stranger.post(form.url, data={"password": PASSWORD}, headers=BROWSER, follow_redirects=True)
    assert page.url == "https://localhost/products?q=a%26b&page=2"
    assert (page.status_code, page.headers["cache-control"]) == (200, "no-store")


@pytest.mark.parametrize(
    "next",
    ["https://other.example", "//other.example", "/\\other.example", "/\t/other.example", "/a\r\nb: c", ""],
)
async def test_signing_in_never_leads_to_another_site(stranger, next):
    reply = await stranger.post("/sign-in", params={"next": next}, data={"password": PASSWORD})
    assert reply.headers["location"] == "/products"


async def test_guessing_is_slowed(tmp_path):
    config = settings(tmp_path) | {"benzene:rate_limit": {"limit": 2, "per": 3600}}
    async with TestHost(CatalogStartup, config=config) as host:
        replies = [await host.http.post("/sign-in", data={"password": "x"}) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [403, 403, 429]


async def test_a_session_cannot_be_altered_and_ends(staff, monkeypatch):
    altered = {"cookie": "session=" + staff.cookies["session"].replace("staff", "admin")}
    assert (await staff.get("/products", headers=altered)).status_code == 401
    with monkeypatch.context() as patch:
        patch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda _: int(time.time()) + 9 * 3600)
        assert (await staff.get("/products")).status_code == 401
    assert (await staff.get("/products")).status_code == 200
    await staff.post("/sign-out")
    assert (await staff.get("/products")).status_code == 401


async def test_a_form_on_another_site_adds_nothing(staff):
    assert (await add(staff, headers={"origin": "https://other.example"})).status_code == 403
    assert await names(staff) == []


async def test_a_photo_is_served_as_a_new_small_upright_jpeg(staff):
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    photo = picture((1600, 400), "JPEG", exif=exif, comment=b"<script>") + b"<script>"
    assert (await add(staff, photo=photo)).headers["location"] == "/products"
    reply = await staff.get("/products/1/photo")
    assert (reply.headers["content-type"], reply.headers["x-content-type-options"]) == (
        "image/jpeg",
        "nosniff",
    )
    served = Image.open(BytesIO(reply.content))
    assert served.size == (200, 800) and not served.getexif() and b"<script>" not in reply.content
    assert (await staff.get("/products/2/photo")).status_code == 404


def with_damaged_exif():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "maker"})
    # The text is given the tag of a number.
    return picture(format="JPEG", exif=exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>",
        lambda: picture()[:60],
        lambda: picture(format="TIFF"),
        lambda: picture((8000, 7000), mode="1"),
        with_damaged_exif,
    ],
    ids=["svg", "cut short", "tiff", "too many pixels", "damaged"],
)
async def test_what_is_no_photo_is_refused(staff, make):
    photo = make()
    assert [error["field"] for error in (await add(staff, photo=photo)).json()["errors"]] == ["/photo"]
    page = await add(staff, photo=photo, headers=BROWSER, follow_redirects=True)
    assert "Choose a JPEG" in page.text and "0 found" in page.text
    assert "Choose a JPEG" not in (await staff.get("/products")).text


async def test_a_photo_past_the_limit_is_refused(staff):
    assert (await add(staff, photo=bytes(11 * 2**20))).status_code == 413


async def test_a_search_has_pages_and_takes_its_text_literally(staff):
    for name in ("Green tea", "Coffee", "Black TEA", "100% tea"):
        await add(staff, name)
    assert await names(staff, q="tea") == ["100% tea", "Black TEA"]
    assert await names(staff, q="tea", page=2) == ["Green tea"]
    assert await names(staff, q="%") == ["100% tea"]
    assert (await staff.get("/products.json?page=0")).status_code == 422


async def test_names_and_searches_stay_text_in_the_page(staff):
    await add(staff, '"><b>', picture())
    page = (await staff.get("/products", params={"q": '"><b>'})).text
    assert page.count("&#34;&gt;&lt;b&gt;") == 3 and "<b>" not in page


async def test_the_export_keeps_formulas_as_text(staff):
    formulas, plain = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1"], ['Thé, "vert"', 'a",=1']
    for name in formulas + plain:
        await add(staff, name)
    reply = await staff.get("/products.csv")
    assert reply.headers["content-disposition"] == 'attachment; filename="products.csv"'
    rows = csv.DictReader(StringIO(reply.content.decode("utf-8-sig")))
    assert [row["name"] for row in rows] == [f"'{name}" for name in formulas] + plain


async def test_the_export_streams_every_batch(host, staff):
    async with host.scope() as scope:
        store = await scope.get(ProductStore)
        for number in range(501):
            await store.add("Tea", number, None)
    reply = await staff.get("/products.csv")
    assert "content-length" not in reply.headers
    assert reply.text.splitlines()[1:] == [f'{number + 1},"Tea",{number}' for number in range(501)]
