"""The same visit through API Gateway and the Functions trigger, which put a prefix before each route."""

import asyncio
import base64
from contextlib import asynccontextmanager

import httpx
import pytest

from benzene_hosting.aws import lambda_handler
from benzene_hosting.azure import function_app
from benzene_hosting.testing.aws import http_event
from benzene_hosting.testing.azure import http_request
from samples.catalog import CatalogStartup
from samples.catalog.tests.support import BROWSER, PASSWORD, picture, settings


def parts(request, root):
    path = request.url.raw_path.decode()
    assert path.startswith(f"{root}/")
    return request.method, path.removeprefix(root), request.content, dict(request.headers)


@asynccontextmanager
async def on_lambda(root):
    handler = await asyncio.to_thread(lambda_handler, CatalogStartup)

    async def answer(request):
        reply = await asyncio.to_thread(handler, http_event(*parts(request, root), stage=root[1:]), None)
        headers = [*reply["headers"].items(), *(("set-cookie", each) for each in reply.get("cookies", []))]
        body = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"]
        return httpx.Response(reply["statusCode"], headers=headers, content=body)

    try:
        yield answer
    finally:
        await asyncio.to_thread(handler.close)


@asynccontextmanager
async def on_functions(root):
    (function,) = function_app(CatalogStartup).get_functions()

    async def answer(request):
        reply = await function.get_user_function()(http_request(*parts(request, root)))
        return httpx.Response(reply.status_code, headers=list(reply.headers), content=reply.get_body())

    yield answer


@pytest.mark.parametrize(("hosted", "root"), [(on_lambda, "/prod"), (on_functions, "/api")])
async def test_a_visit(hosted, root, tmp_path, monkeypatch):
    for name, value in settings(tmp_path).items():
        monkeypatch.setenv(name, value)
    async with (
        hosted(root) as answer,
        httpx.AsyncClient(
            transport=httpx.MockTransport(answer), headers=BROWSER, follow_redirects=True
        ) as http,
    ):
        site = f"https://localhost{root}"
        form = await http.get(f"{site}/products?q=green+tea")
        assert form.url.path == f"{root}/sign-in"
        assert "That is not the password." in (await http.post(form.url, data={"password": "x"})).text
        assert (await http.post(form.url, data={"password": PASSWORD})).url == f"{site}/products?q=green+tea"

        for name in ("=Green tea", "Coffee", "Thé"):
            await http.post(f"{site}/products", data={"name": name, "stock": "3"}, files={"photo": picture()})
        assert f'src="{root}/products/1/photo"' in (await http.get(f"{site}/products?page=2")).text
        assert (await http.get(f"{site}/products/1/photo")).content.startswith(b"\xff\xd8\xff")
        export = await http.get(f"{site}/products.csv")
        assert export.text.splitlines()[1:] == ['1,"\'=Green tea",3', '2,"Coffee",3', '3,"Thé",3']

        await http.post(f"{site}/sign-out")
        assert (await http.get(f"{site}/")).url.path == f"{root}/sign-in"
