"""The settings of the `Http` mount."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from benzene import Context, StartupError, topics
from benzene_hosting.configuration import Count, Port, Seconds
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import AsgiApp, address_of
from benzene_hosting.http.form_data import Form
from benzene_hosting.parts import HostKind, Mount

_Timeout = Annotated[Seconds, Field(ge=0.01, le=86_400)]


@dataclass
class Cors:
    """Cross-origin access to Benzene's routes. It is off until an origin is listed."""

    #: The origins whose pages may call, and may write. `*` allows any. CORS is off until one is listed.
    allowed_origins: list[str] = field(default_factory=list)
    #: The request headers that those pages may send.
    allowed_headers: list[str] = field(default_factory=lambda: ["*"])
    #: The response headers that their scripts may read.
    exposed_headers: list[str] = field(default_factory=list)
    #: Let those pages send the user's cookies and credentials. With the origin `*` it fails start-up.
    allow_credentials: bool = False
    #: How long a browser may cache the answer to a preflight.
    max_age: Seconds = 600

    def middleware(self, app: AsgiApp) -> AsgiApp | None:
        if not self.allowed_origins:
            return None
        if self.allow_credentials and "*" in self.allowed_origins:
            raise StartupError(
                "CORS cannot allow credentials from every origin. List the origins in place of *."
            )
        from starlette.middleware.cors import CORSMiddleware

        return CORSMiddleware(
            app,
            allow_origins=[origin.rstrip("/").lower() for origin in self.allowed_origins],
            allow_methods=["*"],
            allow_headers=self.allowed_headers,
            allow_credentials=self.allow_credentials,
            expose_headers=self.exposed_headers,
            max_age=int(self.max_age),
        )


class MountedApp(NamedTuple):
    methods: Sequence[str]
    path: str
    app: AsgiApp
    when: Callable[[Host], object]
    max_body_size: int


class HttpSettings(Mount):
    #: The address to listen on; by default `benzene:host:address`.
    host: str | None = None
    #: The port to listen on.
    port: Port = 8080
    #: In bytes. A larger body gets 413 before it is buffered. For NDJSON it limits one line.
    max_body_size: Count = 10 * 1024 * 1024
    #: In bytes, for all bodies over 16 KiB together, from their arrival to the end of their requests. Past
    #: it, a request gets 429. It is never less than `max_body_size`.
    max_body_memory: Count = 256 * 1024 * 1024
    #: In bytes, for the whole multipart body on a route that takes an `Upload`. More gets 413.
    #: `max_body_size` still limits the form's text.
    max_upload_size: Count = 100 * 1024 * 1024
    #: In bytes, for the temporary files of all running requests. Past it, an upload gets 429. It is never
    #: less than `max_upload_size`.
    max_upload_space: Count = 2 * 1024 * 1024 * 1024
    #: The most files in one form. More get 413.
    max_form_files: Count = 100
    #: The most fields in one form, not counting files. More get 413.
    max_form_fields: Count = 1000
    #: In bytes, for a form's field that is not a file. More gets 413.
    max_form_field_size: Count = 1024 * 1024
    #: The most requests at once. More get 429. Health probes are exempt.
    max_in_flight: Count = 10_000
    #: The seconds that a client may take over its headers, or pause in sending or reading a body.
    #: At most a day.
    stall_timeout: _Timeout = 30
    #: Serve a path in any letter case, with or without a trailing slash, as ASP.NET Core does. A guard on a
    #: path then has to ignore both as well.
    ignore_case: bool = False
    #: Route parameters that are read from `context.route_values`, and so need no field in the request.
    context_parameters: list[str] = field(default_factory=list)
    #: Codes for the application's own statuses, such as `{"see-other": 303}`, or other codes for standard ones.
    statuses: dict[str, int] = field(default_factory=dict)
    #: Cross-origin access, which is off until `cors:allowed_origins` lists an origin.
    cors: Cors = field(default_factory=Cors)
    #: gzip for text of 1 KiB or more, if the client accepts it.
    compression: bool = False
    #: Globs of the topics that the envelope endpoint reaches besides the reserved ones, such as `order:*`.
    #: One such as `!benzene:spec` bars what it matches, reserved topics too.
    invoke_topics: list[str] = field(default_factory=list)
    #: Request headers that an envelope, or an MCP call, takes from the request that carries it.
    carried_headers: list[str] = field(default_factory=lambda: ["authorization", "x-api-key"])
    #: The envelope endpoint. An empty path, here or in the other paths, turns off that endpoint alone.
    invoke_path: str | None = "/benzene/invoke"
    #: Serves `benzene:healthcheck`.
    health_path: str | None = "/benzene/health"
    #: Serves `benzene:liveness`.
    liveness_path: str | None = "/benzene/liveness"
    #: Serves `benzene:readiness`.
    readiness_path: str | None = "/benzene/readiness"
    #: Serves `benzene:spec`.
    spec_path: str | None = "/benzene/spec"
    #: Serves `benzene:metrics`.
    metrics_path: str | None = "/benzene/metrics"
    #: Serves the API browser, if `spec_ui` is on.
    spec_ui_path: str | None = "/benzene/spec-ui"
    #: Whether to serve the API browser; by default, only in Development.
    spec_ui: bool | None = None

    # Only Benzene's own server reads the rest.
    #: In bytes, for the request line and the headers together. More gets 431, and the connection is closed.
    max_header_size: Count = 32 * 1024
    #: The seconds that a connection is kept between requests. Keep it above the load balancer's idle timeout,
    #: often 60 s: a balancer answers 502 if the server closes first.
    keep_alive: _Timeout = 75
    #: A PEM file, which turns TLS on. It may hold the key too.
    certificate_file: str | None = None
    #: The certificate's private key, in PEM.
    key_file: str | None = None
    #: The password of an encrypted key.
    key_password: str | None = None
    #: A PEM file of authorities. With it, every client must have a certificate.
    client_ca_file: str | None = None
    #: The prefix that a proxy takes off each path, such as `/shop`. Redirects, the API browser and MCP's
    #: metadata put it back.
    root_path: str = ""
    #: The addresses and networks whose `X-Forwarded-For` and `X-Forwarded-Proto` count. By default the
    #: variable `FORWARDED_ALLOW_IPS`, or else `127.0.0.1` and `::1`. `[]` trusts none, and `*` all.
    trusted_proxies: list[str] | None = None
    #: Log each request.
    access_log: bool = False
    #: Any value here fails start-up, with the name of the setting to use.
    uvicorn: dict[str, Any] = field(default_factory=dict)

    hosts: ClassVar[frozenset[str]] = frozenset(kind for kind in HostKind if kind.runs_servers)
    transport: ClassVar[str] = "http"
    listens: ClassVar[bool] = True

    @cached_property
    def apps(self) -> list[MountedApp]:
        return []

    def add_app(
        self,
        methods: Sequence[str],
        path: str,
        app: AsgiApp,
        when: Callable[[Host], object] = bool,
        max_body_size: int = 0,
    ) -> None:
        """From another part's `configure`: give a path to an ASGI application, inside the same limits.

        The application decides for itself which origins may call it. It is left out unless `when(host)` holds.
        `max_body_size` is in place of the mount's, for a protocol with a limit of its own.
        """
        self.apps.append(MountedApp(methods, "/" + path.lstrip("/"), app, when, max_body_size))

    def origin_of(self, context: Context) -> dict[str, Any]:
        return address_of(context.raw)

    def comparable_body(self, context: Context) -> Any:
        return context.body.digest if isinstance(context.body, Form) else context.body

    def reserved_paths(self) -> list[tuple[str, str]]:
        paths = (self.health_path, self.liveness_path, self.readiness_path, self.spec_path, self.metrics_path)
        served = (topics.HEALTHCHECK, topics.LIVENESS, topics.READINESS, topics.SPEC, topics.METRICS)
        return [(path, topic) for path, topic in zip(paths, served, strict=True) if path]


def listening_url(http: HttpSettings, host: Host) -> str:
    address = http.host or host.settings.address
    name = f"[{address}]" if ":" in address else address
    return f"{'https' if http.certificate_file else 'http'}://{name}:{http.port}"
