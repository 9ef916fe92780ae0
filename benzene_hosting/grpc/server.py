"""Runs a `grpc.aio` server inside the host: routed methods first, then the native servicers."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

import grpc
from grpc_health.v1 import health_pb2_grpc

from benzene import StartupError, Topic
from benzene.dispatch.versions import Target
from benzene.errors import Problems
from benzene.logs import log
from benzene_hosting.grpc.calls import Method, Running
from benzene_hosting.grpc.channels import channel_options, read_pem
from benzene_hosting.grpc.descriptors import find_method, load_protos
from benzene_hosting.grpc.health import HealthServicer
from benzene_hosting.grpc.mapping import GrpcMapper
from benzene_hosting.grpc.native import NativeGuard
from benzene_hosting.grpc.routes import GrpcRoute
from benzene_hosting.grpc.settings import ServerSettings, Servicer
from benzene_hosting.grpc.statuses import Statuses
from benzene_hosting.host import Host
from benzene_hosting.host.sockets import listen
from benzene_hosting.parts.budget import MemoryBudget

_HEALTH = "/grpc.health.v1.Health/"


class _Table(grpc.GenericRpcHandler):
    """All that the server answers. Generated `add_..._to_server` functions take it for the server."""

    def __init__(self, claimed: dict[str, Any], services: Iterable[str]) -> None:
        self.services = set(services)
        #: The guard for the servicers that are added next.
        self.guard: NativeGuard | None = None
        self._claimed = claimed
        self._native: list[tuple[grpc.GenericRpcHandler, NativeGuard | None]] = []

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        path = handler_call_details.method
        if claimed := self._claimed.get(path.lower()):
            return claimed
        for native, guard in self._native:
            if handler := native.service(handler_call_details):
                return guard.around(handler, path) if guard and not path.startswith(_HEALTH) else handler
        return None

    def add_generic_rpc_handlers(self, handlers: Iterable[grpc.GenericRpcHandler]) -> None:
        for handler in handlers:
            self._native.append((handler, self.guard))
            if isinstance(handler, grpc.ServiceRpcHandler):
                self.services.add(handler.service_name())

    def add_registered_method_handlers(self, service: str, handlers: dict[str, Any]) -> None:
        self.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])


class Server:
    def __init__(self, host: Host, mount: ServerSettings, servicers: Iterable[Servicer]) -> None:
        self._servicers = servicers
        self._statuses = Statuses(host)
        self._host = host
        self._mount = mount
        self._claimed: dict[str, Any] = {}
        self._services: set[str] = set()
        self._running: Running = {}
        self._budget = MemoryBudget(max(mount.max_message_memory, mount.max_message_size))
        #: Tells authenticators which mount a native servicer's call came through.
        self._invoker = host.invoker(mount)
        load_protos(mount.protos, mount.section)
        problems = Problems()
        with problems.gather():
            self._credentials = self._read_credentials()
        for route in host.endpoints:
            if isinstance(route, GrpcRoute):
                with problems.gather():
                    self._claim(route)
        problems.check()

    def _claim(self, route: GrpcRoute) -> None:
        host, mount = self._host, self._mount
        descriptor = find_method(route.method, mount.section)
        mapper = GrpcMapper(host.serializer, descriptor, self._budget)
        topic = Topic(route.topic, route.version)
        for target in self._targets(topic):
            mapper.verify(target)
        if names := ", ".join(dict.fromkeys(mapper.request.unpaired)):
            raise StartupError(
                f"{route} would never set {names}: {mapper.request.name} has no such field, and has one that "
                "nothing reads. Correct the name, or give the type the message's other fields too."
            )
        if names := ", ".join(dict.fromkeys(mapper.response.unpaired)):
            host.warnings.append(f"{route} leaves out {names}: {mapper.response.name} has no such field.")
        invoker = host.invoker(mount, mapper=mapper)
        method = Method(topic, invoker, self._statuses, self._running, mount.max_in_flight)
        self._claimed[route.method.lower()] = method.handler
        self._services.add(descriptor.containing_service.full_name)

    def _targets(self, topic: Topic) -> list[Target]:
        """The target of a call that names no version or, if there is none, every version of the topic."""
        if target := self._host.expected_target(topic):
            return [target]
        targets = self._host.targets
        return [target for served, target in targets.items() if served.id == topic.id and not topic.version]

    def _read_credentials(self) -> grpc.ServerCredentials | None:
        mount = self._mount
        if not (mount.certificate_file or mount.key_file or mount.client_ca_file):
            return None
        mount.require("certificate_file", "key_file")
        chain, key, clients = read_pem(mount, "certificate_file", "key_file", "client_ca_file")
        return grpc.ssl_server_credentials([(key, chain)], clients, clients is not None)  # type: ignore[list-item]

    async def start(self) -> None:
        mount, settings = self._mount, self._host.settings
        # A new table for each start, since the servicers of an earlier start have been closed.
        table = _Table(self._claimed, self._services)
        for add, servicer, public in self._servicers:
            table.guard = NativeGuard(self._host, self._invoker, self._statuses, public=public)
            add(await self._host.get(servicer) if isinstance(servicer, type) else servicer, table)
        table.guard = None
        self._add_own_services(table)
        # gRPC shares ports by default, so a second service on this one would silently take half its calls.
        options = channel_options(mount, {"grpc.so_reuseport": int(settings.reuse_port)})
        self._server = grpc.aio.server(handlers=[table], options=options)
        address = mount.host or settings.address
        where = f"[{address}]" if ":" in address else address
        try:
            if self._credentials:
                mount.port = self._server.add_secure_port(f"{where}:{mount.port}", self._credentials)
            else:
                mount.port = self._server.add_insecure_port(f"{where}:{mount.port}")
        except RuntimeError:
            # gRPC does not say why. The operating system does.
            listen(address, mount.port, f"{mount.section}:port", settings.reuse_port).close()
            raise StartupError(f"gRPC cannot listen on {where}:{mount.port}. Its log says why.") from None
        await self._server.start()
        log.info("Listening", url=f"{'grpcs' if self._credentials else 'grpc'}://{where}:{mount.port}")

    def _add_own_services(self, table: _Table) -> None:
        self._health = HealthServicer(self._host.health, table.services)
        if self._mount.health:
            health_pb2_grpc.add_HealthServicer_to_server(self._health, table)
        if self._mount.reflection:
            from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

            servicer = reflection.aio.ReflectionServicer([*table.services, reflection.SERVICE_NAME])
            reflection_pb2_grpc.add_ServerReflectionServicer_to_server(servicer, table)

    async def stop(self, grace: float) -> None:
        end = time.monotonic() + grace
        self._health.stopping.set()
        await self._server.stop(grace)
        # gRPC waits for calls, not for their tasks, but scopes must close before the singletons do.
        if self._running:
            await asyncio.wait(self._running.values(), timeout=max(0, end - time.monotonic()))
        for context, task in self._running.items():
            context.cancelled = True
            if not task.cancelling():
                task.cancel()
        if self._running:
            await asyncio.wait(self._running.values(), timeout=self._host.settings.close_timeout)
