"""The `Console` feature."""

from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from benzene import StartupError
from benzene.logs import log
from benzene_hosting.console.access import Access, is_loopback
from benzene_hosting.console.invocations import Recent
from benzene_hosting.console.key import ConsoleKey
from benzene_hosting.console.settings import ConsoleSettings
from benzene_hosting.host import AppBuilder, Host, Siblings
from benzene_hosting.http import Http, HttpRoute
from benzene_hosting.http.asgi import AsgiScope, Receive, Send
from benzene_hosting.http.settings import listening_url
from benzene_hosting.parts import CallerCheck, Stage, StartupCheck

if TYPE_CHECKING:
    from benzene_hosting.console.site import Site


class Console(ConsoleSettings):
    """Serves the console through `Http`. In Development an application has it without asking."""

    #: True if the application did not ask for a console. Where one may not run, it is then off and start-up goes on.
    _is_default = False

    def configure(self, app: AppBuilder) -> None:
        self._is_served = app.host.runs_servers or app.host.is_test
        if not self._is_served:
            return
        self._http = app.get_mount(Http, serve=app.host.runs_servers and not self._is_default)
        self._recent = Recent(self.recent)
        app.use(self._recent, stage=Stage.MONITORING)
        app.services.try_add_singleton(Siblings)
        app.services.add_instance(StartupCheck, StartupCheck(self._verify))
        self._base = base = "/" + self.path.strip("/")
        self._http.add_app(["GET"], base, self._lead_in, self._may_run)
        self._http.add_app(["GET", "POST"], f"{base.rstrip('/')}/{{page}}", self._serve, self._may_run)

    def _may_run(self, host: Host) -> bool:
        if self._is_default and any(map(self._is_in_the_way, host.endpoints)):
            return False
        address = self._http.host or host.settings.address
        return bool(self.role) or (host.config.is_development and is_loopback(address))

    def _is_in_the_way(self, endpoint: object) -> bool:
        return isinstance(endpoint, HttpRoute) and f"{endpoint.path}/".lower().startswith(
            f"{self._base.lower()}/"
        )

    def _verify(self, host: Host) -> None:
        self._host = host
        if self.role and CallerCheck not in host.services:
            raise StartupError(
                f"{self.section}:role needs an authenticator, such as app.use(BasicAuth(...))."
            )
        if not (self._may_run(host) or self._is_default):
            raise StartupError(
                "The console shows settings and messages, so outside Development, or on any address but loopback, "
                f"it needs an authenticated role. Set {self.section}:role, or {self.section}:enabled to false."
            )

    async def start(self, host: Host) -> None:
        self._is_on = self._is_served and self._may_run(host)
        if self._is_on:
            await self._recent.start(host)
            if host.kind.runs_servers:
                log.info("The console is on", url=self._link(host))

    @cached_property
    def _key(self) -> ConsoleKey | None:
        return ConsoleKey() if self._host.kind.runs_servers and not self.role else None

    def _link(self, host: Host) -> str:
        """Only its path, where Benzene does not know the address that a visitor needs."""
        if self._key is None:
            return self._base
        origin = listening_url(self._http, host) if self._http in host.mounts and self._http.port else ""
        return f"{origin}{self._base}?key={quote(self._key.text)}"

    async def stop(self) -> None:
        if self._is_on:
            await self._recent.stop()

    @cached_property
    def _site(self) -> "Site":
        from benzene_hosting.console.pages import pages_of  # Most starts in Development never open it.
        from benzene_hosting.console.site import Site

        access = Access(self, self._host, self._http, self._key)
        return Site(self._host, access, pages_of(self._host, self, self._recent))

    async def _serve(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        await self._site.serve(scope, receive, send)

    async def _lead_in(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        await self._site.lead_in(scope, receive, send)


def add_console(app: AppBuilder) -> None:
    """Add the console to an application that has not added one in code."""
    console = Console()
    console._is_default = f"{console.section}:enabled" not in app.config
    is_named = app.find_declared(Console) or app.find_parts(Console)
    if not is_named and (app.find_parts(Http) or not console._is_default):
        app.add_part(console)
    else:
        app.ignore_settings(console)
