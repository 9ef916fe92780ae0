"""HTTP on Azure Functions: one function that takes every path."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal
from urllib.parse import unquote, urlsplit

from benzene_hosting.azure.functions import Decorator, Trigger
from benzene_hosting.azure.lost_bodies import LostBodyGuard, announces_body
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.http import Http
from benzene_hosting.http.asgi import call_buffered
from benzene_hosting.http.cookies import with_plain_value
from benzene_hosting.http.service import HttpService

if TYPE_CHECKING:
    from azure.functions import FunctionApp, HttpRequest, HttpResponse


class HttpTrigger(Trigger):
    """Serves all that `Http` does, with its settings and middleware, below the host's route prefix."""

    #: The key that the platform asks of a caller.
    auth_level: Literal["anonymous", "function", "admin"] = "function"

    transport: ClassVar[str] = "http"

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        self._http = app.get_mount(Http)

    def bind(self, host: Host) -> None:
        from azure.functions import HttpResponse

        self._service = HttpService(host, self._http, *self.outer, self)
        self._guard = LostBodyGuard(self._service, host.targets.values())
        self._response = HttpResponse

    def decorators(self, app: "FunctionApp") -> list[Decorator]:
        return [app.route("{*route}", "event", auth_level=self.auth_level.upper(), **self.binding)]

    async def run(self, event: "HttpRequest", invocation: Any) -> "HttpResponse":
        url, headers = urlsplit(event.url), event.headers
        query = url.query
        if query and self.auth_level != "anonymous" and "x-functions-key" not in headers:
            # The caller's key must not fill a request field that happens to be called `code`.
            query = _without_key(query)
        body = event.get_body() or b""
        code, raw_headers, body = await call_buffered(
            self._guard if not body and announces_body(event.method, headers) else self._service,
            event.method,
            url.path or "/",
            query,
            headers.items(),
            body,
            scheme=url.scheme,
            root_path=_route_prefix(url.path, event.route_params.get("route") or ""),
            benzene_event=event,
            benzene_whole_query=url.query,  # A redirect keeps the key, or the platform would refuse it.
        )
        # The worker keeps one value of each header, except for cookies.
        joined: dict[str, str] = {}
        cookies = []
        for raw_name, raw_value in raw_headers:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            if name == "set-cookie":
                cookies.append(value)
            else:
                joined[name] = f"{joined[name]}, {value}" if name in joined else value
        response = self._response(body, status_code=code, headers=joined)
        for cookie in cookies:
            response.headers.add_header("set-cookie", with_plain_value(cookie))
        return response


def _without_key(query: str) -> str:
    """The platform takes the first parameter called `code`, in any case, as the key."""
    pairs = query.split("&")
    names = [unquote(pair.partition("=")[0]).lower() for pair in pairs]
    if "code" in names:
        del pairs[names.index("code")]
    return "&".join(pairs)


def _route_prefix(raw_path: str, route: str) -> str:
    """What the platform matched before the route, so that host.json's prefix need not be said twice."""
    path, route = unquote(raw_path).rstrip("/"), route.strip("/")
    if not route:
        return path
    # The platform decodes the route, except for `%2F`.
    for tail in (f"/{route}", f"/{unquote(route)}".rstrip("/")):
        if path.endswith(tail):
            return path.removesuffix(tail)
    return ""
