"""Type variables, aliases and other frameworks' markers in the signatures that the framework reads."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, NewType, TypeVar

import attrs
import pytest
from fastapi import BackgroundTasks, Cookie, Depends, Header, Query, Request, Response, Security, UploadFile
from pydantic import BaseModel
from typing_extensions import TypeAliasType

from benzene import Result
from tests.core.support import Connection, ask
from tests.support import startup_error

T = TypeVar("T")
U = TypeVar("U")


class User(BaseModel):
    id: int


class StoredUser(User):
    password_hash: str


class Order(BaseModel):
    id: int


class Page(BaseModel, Generic[T]):
    items: list[T]


class Repository(Generic[T]):
    def __init__(self, table):
        self.table = table


def repositories(services):
    services.add_instance(Repository[User], Repository("users"))
    services.add_instance(Repository[Order], Repository("orders"))


class Reads(Generic[T]):
    def __init__(self, repository: Repository[T]):
        self.repository = repository

    async def handle(self, request: T) -> Result[list[str]]:
        return Result.ok([self.repository.table, type(request).__name__])


class Announces(Generic[T]):
    pass


class TwoBases(Reads[User], Announces[Order]):
    pass


class OtherBaseFirst(Announces[Order], Reads[User]):
    pass


class Reuses(Reads[User], Generic[T]):
    pass


class Swaps(Reads[U], Generic[T, U]):
    pass


class Grandchild(TwoBases):
    pass


@pytest.mark.parametrize("handler", [TwoBases, OtherBaseFirst, Reuses[Order], Swaps[Order, User], Grandchild])
async def test_a_type_variable_means_what_its_own_class_was_given(handler):
    assert await ask(handler, {"id": 1}, repositories) == ("ok", ["users", "User"])


@pytest.mark.parametrize(
    "form", [lambda handler: handler, lambda handler: handler.handle], ids=["object", "method"]
)
async def test_an_object_keeps_the_type_arguments_that_it_was_made_with(form):
    assert await ask(form(Reads[User](Repository("users"))), {"id": 1}) == ("ok", ["users", "User"])


@pytest.mark.parametrize("record", [dataclass, dataclass(slots=True), attrs.define])
@pytest.mark.parametrize("hint", [Repository[T], "Repository[T]"])
async def test_a_generated_initialiser_takes_each_field_in_the_terms_of_the_class_that_declares_it(
    record, hint
):
    @record
    class Source(Generic[T]):
        source: hint
        target: hint

    @record
    class Copy(Source[User], Generic[T]):
        target: hint

        async def handle(self) -> Result[list[str]]:
            return Result.ok([self.source.table, self.target.table])

    assert await ask(Copy[Order], services=repositories) == ("ok", ["users", "orders"])


OWN_TYPE_PARAMETERS = """
@dataclass
class Source[T]:
    source: "Repository[T]"

@dataclass
class Copy[T](Source[User]):
    target: "Repository[T]"

    async def handle(self) -> Result[list[str]]:
        return Result.ok([self.source.table, self.target.table])
"""


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax for type parameters is new in 3.12")
async def test_a_postponed_annotation_names_the_type_parameter_of_its_own_class():
    exec(OWN_TYPE_PARAMETERS, defined := dict(globals()))
    assert await ask(defined["Copy"][Order], services=repositories) == ("ok", ["users", "orders"])


async def test_a_generic_model_is_closed_at_any_depth():
    class Pages(Generic[U]):
        async def handle(self, request: Page[U] | None) -> Result[dict[str, list[Page[U]]]]:
            return Result.ok(
                {"all": [Page(items=[StoredUser(id=request.items[0].id, password_hash="secret")])]}
            )

    assert await ask(Pages[User], {"items": [{"id": 1}]}) == ("ok", {"all": [{"items": [{"id": 1}]}]})
    assert (await ask(Pages[User], {"items": [5]}))[0] == "validation-error"


Link = TypeAliasType("Link", Connection)
Customer = TypeAliasType("Customer", User)


class Fake(Connection):
    pass


async def test_an_alias_is_the_same_key_as_its_type():
    async def handler(
        request: None, last: Connection, every: Sequence[Link], of: Repository[Customer]
    ) -> Result[list]:
        return Result.ok([type(last).__name__, len(every), of.table])

    def services(services):
        repositories(services)
        services.add_scoped(Connection)
        services.add_scoped(Link)
        services.add_scoped(Link, Fake)
        services.try_add_scoped(Link)

    assert await ask(handler, services=services) == ("ok", ["Fake", 3, "users"])


def test_two_aliases_of_one_type_cannot_both_be_registered():
    def services(services):
        services.add_scoped(TypeAliasType("Primary", Connection))
        services.add_scoped(TypeAliasType("Replica", Connection))

    assert "Primary and Replica are both Connection" in startup_error(services=services)


async def test_a_new_type_is_a_key_of_its_own_and_builds_its_base():
    Replica = NewType("Replica", Connection)
    given = []

    async def handler(request: None, primary: Connection, replica: Replica) -> None:
        given.extend([primary, replica])

    await ask(
        handler,
        services=lambda services: (services.add_scoped(Connection, Fake), services.add_scoped(Replica)),
    )
    assert [(type(each), each.closed) for each in given] == [(Fake, True), (Connection, True)]


async def test_an_alias_in_a_handlers_signature_means_its_type():
    Document, Found = TypeAliasType("Document", bytes), TypeAliasType("Found", Result[User])

    async def handler(request: Document) -> Found | Result[int]:
        return Result.ok(StoredUser(id=len(request), password_hash="secret"))

    assert await ask(handler, "plain text") == ("ok", {"id": 10})


def guard():
    raise PermissionError


CurrentUser = TypeAliasType("CurrentUser", Annotated[User, Depends(guard)])


async def as_default(request: Order, marked: None = Depends(guard)) -> None: ...
async def as_security(request: Order, marked: Annotated[User | None, Security(guard)] = None) -> None: ...
async def as_request(marked: Annotated[User, Depends(guard)]) -> None: ...
async def in_an_alias(marked: CurrentUser | None) -> None: ...
async def on_a_service(request: None, marked: Annotated[Connection, Depends(guard)]) -> None: ...
async def unreadable(request: None, marked: "Annotated[None, Depends(nowhere)]" = None) -> None: ...  # noqa: F821
async def as_header(request: Order, marked: Annotated[str | None, Header()] = None) -> None: ...
async def as_cookie(request: Order, marked: str = Cookie("")) -> None: ...
async def as_query(marked: int = Query(10, le=100)) -> None: ...


class OnTheMethod:
    async def handle(self, request: Order, marked: None = Depends(guard)) -> None: ...


class OnTheClass:
    def __init__(self, marked: None = Depends(guard)): ...
    async def handle(self) -> None: ...


@pytest.mark.parametrize(
    "handler",
    [
        *(as_default, as_security, as_request, in_an_alias, on_a_service, unreadable),
        *(as_header, as_cookie, as_query, OnTheMethod, OnTheClass),
    ],
)
def test_a_fastapi_marker_on_a_handler_fails_start_up(handler):
    text = startup_error(lambda app: app.add_handler(handler, topic="a"), lambda s: s.add_scoped(Connection))
    assert f"`marked` of {handler.__name__} has a" in text
    assert ("@requires" in text) == ("Depends marker" in text or "Security marker" in text)


@pytest.mark.parametrize(
    ("hint", "advice"),
    [(Request, "HttpContext"), (Response, "HttpContext"), (BackgroundTasks, "MessageSender")],
)
def test_a_class_that_fastapi_would_fill_is_not_taken_for_a_forgotten_service(hint, advice):
    async def handler(request: Order, theirs: hint) -> None: ...

    text = startup_error(lambda app: app.add_handler(handler, topic="a"))
    assert advice in text and "add_scoped" not in text


@pytest.mark.parametrize("hint", [UploadFile, UploadFile | None, list[UploadFile]])
def test_fastapis_upload_file_fails_start_up(hint):
    async def handler(file: hint) -> None: ...

    assert "benzene.Upload" in startup_error(lambda app: app.add_handler(handler, topic="a"))


def test_a_fastapi_marker_on_a_factory_or_middleware_fails_start_up():
    def connect(in_factory: None = Depends(guard)) -> Connection: ...
    async def middleware(context, next, in_middleware: None = Depends(guard)): ...

    text = startup_error(lambda app: app.use(middleware), lambda s: s.add_scoped(Connection, connect))
    assert "`in_factory` of connect has a Depends" in text and "`in_middleware` of middleware" in text


@dataclass
class Allowance(Generic[T]):
    limit: int = 10


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        (Allowance, TypeAliasType("Limits", Allowance)),
        (Connection, Connection),
        (Allowance, Allowance | None),
        (Allowance, Annotated[Allowance, ["a note"]]),
        (Allowance[User], Allowance[Customer]),
        (Annotated[str, "secret"], Annotated[str, "secret"]),
        (Secret := NewType("Secret", str), Secret),
    ],
)
def test_a_service_in_the_place_of_the_request_fails_start_up(key, hint):
    async def handler(first: hint) -> None: ...

    text = startup_error(
        lambda app: app.add_handler(handler, topic="a"), lambda s: s.add_instance(key, object())
    )
    assert "1 problem" in text and "The first parameter of handler is its request, but" in text
