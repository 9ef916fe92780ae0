"""The `Mcp` mount."""

import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from benzene import StartupError
from benzene.logs import log
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.http import Http
from benzene_hosting.http.asgi import AsgiScope, Receive, Send
from benzene_hosting.mcp.calls import Invokers
from benzene_hosting.mcp.settings import McpSettings
from benzene_hosting.mcp.sign_in import SignIn
from benzene_hosting.parts import Mount, StartupCheck

if TYPE_CHECKING:
    from benzene_hosting.mcp.endpoint import Endpoint
    from benzene_hosting.mcp.stdio import Stdio


class Mcp(McpSettings):
    """Serves the declared tools: on stdio in a worker, and through `Http` on every other host."""

    def configure(self, app: AppBuilder) -> None:
        self._stdio: Stdio | None = None
        self._endpoint: Endpoint | None = None
        # After all that joins `Http` is bound, and before authentication looks over the entry points.
        app.services.add_instance(StartupCheck, StartupCheck(self._make_invokers))
        if app.host.owns_stdio:
            self.carries_credentials = bool(self.stdio_headers)
            return
        self.trusted = False  # Trusting the process's parent is no reason to trust the network.
        self._http = app.get_mount(Http, serve=app.host.runs_servers)
        self._sign_in = SignIn(self, self._http)
        self._http.add_app(["POST"], self.path, self._serve)
        app.add_background_service(self._closing_endpoint)

    def bind(self, host: Host) -> None:
        from benzene_hosting.mcp.catalog import read_catalog  # Only a host that serves tools needs it.

        self._host, self._catalog = host, read_catalog(host)
        if self.public_url and not self.public_url.startswith(("https://", "http://")):
            raise StartupError(f"{self.section}:public_url must be like https://shop.example.com.")
        if not self._catalog:
            host.warnings.append(f"{self!r} has no tools to offer. Declare one with @mcp_tool() or McpTool.")

    def _make_invokers(self, host: Host) -> None:
        entry_points: list[tuple[Mount, ...]] = [()]
        if not host.kind.owns_stdio:
            entry_points = [mounts for mounts in host.entry_points if self._http in mounts]
            if host.kind.may_freeze:  # There, `Http` only lends its settings to a gateway.
                entry_points = [mounts for mounts in entry_points if len(mounts) > 1]
        self._invokers = {mounts: Invokers(host, *mounts, self) for mounts in entry_points}

    async def start(self, host: Host) -> None:
        if host.kind.runs_servers:
            self._open_endpoint()  # The SDK's import would otherwise stall the requests in flight.
        elif host.kind.owns_stdio and _may_have_client():
            from benzene_hosting.mcp.stdio import Stdio

            self._stdio = Stdio(host, self, self._catalog, self._invokers[()])
            await self._stdio.start()
        elif host.kind.owns_stdio:
            log.info("MCP is idle: stdin is a terminal, empty or closed, so no client started this worker")

    async def stop(self, grace: float) -> None:
        if self._stdio:
            await self._stdio.stop(grace)

    async def _serve(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        await self._open_endpoint()(scope, receive, send)

    async def _closing_endpoint(self) -> AsyncIterator[None]:
        """Not in `stop`, during which `Http` is still draining."""
        try:
            yield
        finally:
            endpoint, self._endpoint = self._endpoint, None  # The next start may be on another loop.
            if endpoint is not None:
                await endpoint.close()

    def _open_endpoint(self) -> "Endpoint":
        if self._endpoint is None:
            from benzene_hosting.mcp.endpoint import Endpoint

            self._endpoint = Endpoint(
                self._host, self, self._http, self._catalog, self._invokers, self._sign_in
            )
        return self._endpoint


def _may_have_client() -> bool:
    # With stdin closed at launch, its descriptor has since gone to some other file.
    return sys.__stdin__ is not None and not stat.S_ISCHR(os.fstat(0).st_mode)
