"""How the OpenAPI documents say that callers sign in."""

from typing import ClassVar

import openapi_spec_validator
from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import APIKeyHeader

from benzene import message
from benzene_hosting import HostBuilder
from benzene_hosting.auth import ApiKeyAuth, Authenticator, BasicAuth, BearerAuth, anonymous, requires
from benzene_hosting.describe import document
from benzene_hosting.http import Http, add_benzene, http_endpoint
from benzene_hosting.memory import MemoryConsumer
from tests.auth.service import catalog, create, me
from tests.support import startup

KEY = {"type": "apiKey", "in": "header", "name": "x-api-key"}


def keys():
    return ApiKeyAuth(keys={"ada": "a key"})


def service(*authenticators, more=lambda app: app.mount(Http())):
    return startup(
        lambda app: [*map(app.use, authenticators), app.add_handlers(me, create, catalog), more(app)]
    )


def described(found):
    """The schemes, and each operation's security."""
    openapi_spec_validator.validate(found)
    security = {path: each.get("security") for path, item in found["paths"].items() for each in item.values()}
    return found["components"].get("securitySchemes"), security


def openapi_of(application):
    served = document(HostBuilder(application).build("server"), "openapi")
    assert document(HostBuilder(application).describe(), "openapi") == served
    return described(served)


def test_each_authenticator_is_an_alternative_and_an_anonymous_route_has_none():
    bearer = BearerAuth(issuer="https://login.example.com", audience="orders")
    schemes, security = openapi_of(service(bearer, keys(), BasicAuth(users={"ada": "a password"})))
    assert schemes == {
        "bearer_auth": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
        "api_key_auth": KEY,
        "basic_auth": {"type": "http", "scheme": "basic"},
    }
    assert security == {
        "/catalog": None,
        "/me": [{name: []} for name in schemes],
        "/orders": [{name: ["orders:write"]} for name in schemes],
    }


def test_a_third_partys_authenticator_describes_itself_and_a_queues_is_left_out():
    class Session(Authenticator):
        def security_scheme(self):
            return {"type": "apiKey", "in": "cookie", "name": "session"}

    class Negotiate(Authenticator):
        scheme: ClassVar[str] = "Negotiate"

    class Unlisted(Authenticator): ...

    def mounts(app):
        app.mount(Http().use(Session()))
        app.mount(MemoryConsumer().use(keys()))

    schemes, _ = openapi_of(service(Negotiate(), Unlisted(), more=mounts))
    assert schemes == {
        "session": Session().security_scheme(),
        "negotiate": {"type": "http", "scheme": "negotiate"},
    }


def test_alternative_scopes_and_versions():
    @message("report", version="1")
    @http_endpoint("GET", "/report")
    @anonymous
    async def old() -> None: ...

    @message("report", version="2")
    @http_endpoint("GET", "/report")
    @requires(scope=["a", "b"], role="admin")
    @requires(scope="c")
    async def new() -> None: ...

    _, security = openapi_of(
        service(keys(), more=lambda app: [app.add_handlers(old, new), app.mount(Http())])
    )
    assert security["/report"] == [{"api_key_auth": ["a", "c"]}, {"api_key_auth": ["b", "c"]}, {}]


def test_without_authentication_nothing_is_said():
    @http_endpoint("GET", "/a")
    async def plain() -> None: ...

    application = startup(lambda app: app.add_handler(plain, "a"))
    assert openapi_of(application) == (None, {"/a": None})


def test_fastapis_document_has_it_for_both_kinds_of_route():
    api, router = FastAPI(), APIRouter()
    add_benzene(api, service(keys()))
    router.get("/files/{name:path}")(requires(scope="files")(lambda name: None))
    api.include_router(router, prefix="/native")
    api.get("/open")(anonymous(lambda: None))
    own = APIKeyHeader(name="x-tenant-key", scheme_name="api_key_auth")
    api.get("/both", dependencies=[Depends(own)])(lambda: None)
    schemes, security = described(api.openapi())
    (ours,) = (name for name, scheme in schemes.items() if scheme == KEY)
    assert schemes["api_key_auth"]["name"] == "x-tenant-key"
    assert security == {
        "/native/files/{name}": [{ours: ["files"]}],
        "/open": None,
        "/both": [{"api_key_auth": [], ours: []}],
        "/catalog": None,
        "/me": [{ours: []}],
        "/orders": [{ours: ["orders:write"]}],
    }
    assert described(api.openapi()) == (schemes, security)
