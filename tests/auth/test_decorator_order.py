"""`@requires` holds above another framework's route decorator, which has already stored the bare function."""

import functools
import inspect

import pytest
from starlette.responses import PlainTextResponse

from benzene import Result
from benzene_hosting.auth import requires
from tests.auth.test_native_routes import ADMINS, KNOWN, admins_only, codes, joined, running
from tests.servers import require


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def cached(function):
    kept = {}

    @functools.wraps(function)
    def wrapper(name):
        return kept.get(name) or kept.setdefault(name, function(name))

    return wrapper


def legacy_site():
    require("flask", install="pip install flask")
    import flask

    site, secret = flask.Flask("legacy"), "a closure"

    def staff_only(function):
        return admins_only(function)

    @site.get("/below/<name>")
    @admins_only
    def handle(name):
        return name

    @admins_only
    @site.get("/above/<name>")
    def above(name, greeting="hello", *, mark="!"):
        return f"{greeting} {name}{mark} {secret}"

    @admins_only
    @logged
    @site.get("/far-above/<name>")
    def far_above(name):
        return name

    @admins_only
    @requires()
    @site.get("/stacked/<name>")
    def stacked(name):
        return name

    @staff_only
    @site.get(
        "/own-decorator/<name>",
    )
    def own_decorator(name):
        return name

    @admins_only
    @site.get("/cached/<name>")
    @cached
    def is_cached(name):
        return name

    @site.get("/open/<name>")
    def is_open(name):
        return name

    return site, ["below", "above", "far-above", "stacked", "own-decorator", "cached"]


@pytest.mark.filterwarnings("ignore:starlette.middleware.wsgi is deprecated")
async def test_a_mounted_flask_application():
    site, forms = legacy_site()
    from flask.views import MethodView
    from starlette.middleware.wsgi import WSGIMiddleware

    @admins_only
    class Report(MethodView):
        def get(self, name):
            return self.handle(name)

        def handle(self, name):
            return name

    class Views:
        @admins_only
        def handle(self, name):
            return name

    site.add_url_rule("/class/<name>", view_func=Report.as_view("class"))
    site.add_url_rule("/method/<name>", "method", Views().handle)
    (api := joined()).mount("/legacy", WSGIMiddleware(site))
    async with running(api) as http:
        for form in [*forms, "class", "method"] * 2:  # The second time, the admin's answer is in the cache.
            assert await codes(http, f"/legacy/{form}/ada") == ADMINS, form
        assert await codes(http, "/legacy/open/ada") == KNOWN


@pytest.mark.filterwarnings("ignore:starlette.middleware.wsgi is deprecated")
async def test_a_generator_is_refused_before_its_response_begins():
    from starlette.middleware.wsgi import WSGIMiddleware

    site, _ = legacy_site()

    @site.get("/streamed")
    @admins_only
    def streamed():
        yield "secret"

    (api := joined()).mount("/legacy", WSGIMiddleware(site))
    async with running(api) as http:
        assert await codes(http, "/legacy/streamed") == ADMINS


def test_a_cache_that_could_answer_unchecked_is_refused_except_on_a_handler():
    site, _ = legacy_site()
    with pytest.raises(TypeError, match=r"cannot guard the cache of .*report"):

        @admins_only
        @logged
        @site.get("/report")
        @functools.cache
        def report():
            return "secret"

    @admins_only
    @functools.cache
    def handler() -> Result[int]:
        return Result.ok(1)

    assert handler().payload == 1


def test_a_flask_application_that_is_not_joined_refuses():
    site, forms = legacy_site()
    assert [site.test_client().get(f"/{form}/ada").status_code for form in forms] == [500] * len(forms)
    assert inspect.unwrap(site.view_functions["above"])("ada") == "hello ada! a closure"


async def test_a_framework_whose_decorator_gives_an_object_and_that_goes_by_a_functions_kind():
    views = {}

    class View:
        def __init__(self, function):
            self.options = {"run": function}
            views[f"/inner/{function.__name__}"] = self

        def __call__(self): ...

    @admins_only
    @View
    async def whole(word: str = "secret"):
        return word

    @admins_only
    @View
    async def streamed(word: str = "secret"):
        yield word

    async def framework(scope, receive, send):
        run = views[scope["path"]].options["run"]
        assert list(inspect.signature(run).parameters) == ["word"]
        assert inspect.iscoroutinefunction(run) != inspect.isasyncgenfunction(run)
        text = await run() if inspect.iscoroutinefunction(run) else "".join([each async for each in run()])
        await PlainTextResponse(text)(scope, receive, send)

    (api := joined()).mount("/inner", framework)
    async with running(api) as http:
        assert [await codes(http, path) for path in views] == [ADMINS] * 2


async def test_a_framework_that_returns_only_once_its_response_is_out():
    @admins_only
    async def view():
        return 200

    async def like_quart(scope, receive, send):
        try:
            code = await view()
        except Exception:
            code = 500
        await PlainTextResponse("", code)(scope, receive, send)
        while (await receive())["type"] != "http.disconnect":
            pass

    (api := joined()).mount("/inner", like_quart)
    async with running(api) as http:
        assert await codes(http, "/inner/view") == ADMINS


def test_a_function_that_was_defined_earlier_stays_open_to_its_other_callers():
    def total():
        return 3

    guarded = admins_only(total)
    assert total() == 3
    with pytest.raises(RuntimeError, match="total has @requires"):
        guarded()
