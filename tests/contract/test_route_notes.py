"""What a route says of itself in OpenAPI."""

import pytest
from openapi_spec_validator import validate

from benzene import Result, message
from benzene_hosting import HostBuilder
from benzene_hosting.describe import document
from benzene_hosting.http import Http, HttpRoute, http_endpoint
from tests.support import startup, startup_error


@message("order:pay", version="v1", default=True)
@http_endpoint("POST", "/pay")
@http_endpoint(
    "POST",
    "/{version}/pay",
    tags="Payments",
    summary="Pay",
    failures={"conflict": "It is paid", "gone": "", "expired": "Too late", "not-found": ""},
    deprecated=True,
)
async def pay() -> Result[None]:
    return Result.ok()


def test_each_route_has_its_own_notes_and_failures_are_under_their_codes():
    app = startup(lambda app: app.add_handlers(pay).mount(Http(statuses={"gone": 410, "expired": 410})))
    validate(described := document(HostBuilder(app).build("server"), "openapi"))
    noted, plain = (described["paths"][path]["post"] for path in ("/v1/pay", "/pay"))
    assert (noted["tags"], noted["summary"], noted["deprecated"]) == (["Payments"], "Pay", True)
    assert {code: each["description"] for code, each in noted["responses"].items() if code.isdigit()} == {
        "404": "`not-found`: Not found",
        "409": "`conflict`: It is paid",
        "410": "`gone`: It failed\n\n`expired`: Too late",
    }
    assert noted["responses"]["409"]["content"] == noted["responses"]["4XX"]["content"]
    assert (plain["tags"], list(plain["responses"])) == (["app"], ["2XX", "4XX", "5XX"])
    assert "deprecated" not in plain


@pytest.mark.parametrize("status", [404, "not_found", "ok", ""])
def test_a_failure_that_is_no_status_fails_start_up(status):
    route = HttpRoute("GET", "/other", "order:pay", failures=[status])
    error = startup_error(lambda app: app.add_handlers(pay).add_endpoint(route))
    assert "1 problem" in error and f"GET /other lists {status!r} as a failure" in error
