"""Native servicers: who may call them, and what their callers learn of a failure."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from benzene_hosting.auth import Authenticator, BasicAuth, Principal
from benzene_hosting.grpc import Grpc, GrpcStatusMapper
from tests.grpc.support import Transaction, pb, refusal, rpc, serving, soon

Code = grpc.StatusCode
KNOWN, WRONG = (("authorization", "Basic dTpw"),), (("authorization", "Basic dTpx"),)
SHAPES = pytest.mark.parametrize("method", ["One", "Out", "In", "Both"])


class Async(rpc.LabServicer):
    def __init__(self):
        self.seen = []

    def note(self, request):
        self.seen.append(request.text)
        if request.text == "raise":
            raise OSError("hunter2")
        return request

    async def One(self, request, context):
        if request.text == "abort":
            await context.abort(Code.NOT_FOUND, "No such note.")
        return self.note(request)

    async def Out(self, request, context):
        yield self.note(request)

    async def In(self, requests, context):
        return self.note(await anext(aiter(requests)))

    async def Both(self, requests, context):
        await context.write(self.note(await context.read()))


class Blocking(Async):
    def One(self, request, context):
        return self.note(request)

    def Out(self, request, context):
        yield self.note(request)

    def In(self, requests, context):
        return self.note(next(requests))

    def Both(self, requests, context):
        return map(self.note, requests)


def mount_of(servicer, **options):
    return Grpc(port=0).add_servicer(rpc.add_LabServicer_to_server, servicer, **options)


def passwords():
    return BasicAuth(users={"u": "p"})


async def call(stub, method, text="a", metadata=()):
    note = pb.Note(text=text)
    started = getattr(stub, method)(iter([note]) if method in ("In", "Both") else note, metadata=metadata)
    return [each.text async for each in started] if method in ("Out", "Both") else [(await started).text]


@SHAPES
@pytest.mark.parametrize("kind", [Async, Blocking])
async def test_with_an_authenticator_only_a_known_caller_is_served(kind, method):
    servicer = kind()
    async with serving(lambda app: app.use(passwords()), mount=mount_of(servicer)) as stub:
        for metadata in ((), WRONG):
            refused = await refusal(call(stub, method, metadata=metadata))
            trailers = dict(tuple(refused.trailing_metadata()))
            assert (refused.code(), trailers["benzene-status"]) == (Code.UNAUTHENTICATED, "unauthorized")
            assert trailers["www-authenticate"].startswith("Basic")
        assert servicer.seen == []
        assert await call(stub, method, metadata=KNOWN) == ["a"]


@SHAPES
@pytest.mark.parametrize(
    ("mapped", "sent"), [(Code.OK, Code.UNAUTHENTICATED), (Code.NOT_FOUND, Code.NOT_FOUND)]
)
async def test_a_refusal_has_the_mappers_code_unless_that_is_ok(method, mapped, sent):
    class Mapper(GrpcStatusMapper):
        def to_code(self, result):
            return mapped

    def services(services):
        services.add_singleton(GrpcStatusMapper, Mapper)

    async with serving(lambda app: app.use(passwords()), services, mount_of(Async())) as stub:
        assert (await refusal(call(stub, method))).code() == sent


async def test_the_mounts_own_authenticator_counts():
    async with serving(mount=mount_of(Async()).use(passwords())) as stub:
        assert (await refusal(call(stub, "One"))).code() == Code.UNAUTHENTICATED
        assert await call(stub, "One", metadata=KNOWN) == ["a"]


async def test_plain_methods_leave_threads_for_the_authenticator():
    class Remote(Authenticator):
        async def authenticate(self, context):
            # Fetching an issuer's keys needs one of the loop's threads too, to look up its address.
            return await soon(asyncio.to_thread(Principal, "ann", "remote"))

    # With one thread, a single call is as many as the loop has threads.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    async with serving(lambda app: app.use(Remote()), mount=mount_of(Blocking())) as stub:
        assert await call(stub, "One") == ["a"]


@pytest.mark.parametrize("kind", [Async, Blocking])
async def test_an_authenticator_may_use_services(kind):
    class Stored(Authenticator):
        async def authenticate(self, context):
            async with context.scope.child() as scope:
                await scope.get(Transaction)
            return Principal("ann", "database")

    endings, services = Transaction.recorder()
    async with serving(lambda app: app.use(Stored()), services, mount_of(kind())) as stub:
        assert await call(stub, "One") == ["a"]
        assert endings.get_nowait() == "commit"


@pytest.mark.parametrize("method", ["Out", "Both"])
async def test_a_plain_stream_ends_when_its_caller_leaves(method):
    ended = threading.Event()

    class Endless(rpc.LabServicer):
        def Out(self, request, context):
            try:
                yield from itertools.repeat(pb.Note())
            finally:
                ended.set()

        def Both(self, requests, context):
            return self.Out(next(requests), context)

    async with serving(mount=mount_of(Endless())) as stub:
        stream = getattr(stub, method)(pb.Note() if method == "Out" else iter([pb.Note()]))
        await stream.read()
        stream.cancel()
        assert await asyncio.to_thread(ended.wait, 20)


async def test_a_plain_method_has_a_context_that_blocks():
    ended, after_abort = asyncio.Event(), []
    loop = asyncio.get_running_loop()

    class Plain(rpc.LabServicer):
        def In(self, requests, context):
            context.add_callback(lambda: loop.call_soon_threadsafe(ended.set))
            context.send_initial_metadata([("texts", "".join(each.text for each in requests))])
            context.abort(Code.NOT_FOUND, dict(context.invocation_metadata())["note"])
            after_abort.append(True)

    async with serving(mount=mount_of(Plain())) as stub:
        failure = await refusal(
            stub.In(iter([pb.Note(text="a"), pb.Note(text="b")]), metadata=[("note", "n")])
        )
        await soon(ended.wait())
    assert (failure.code(), failure.details(), after_abort) == (Code.NOT_FOUND, "n", [])
    assert failure.initial_metadata()["texts"] == "ab"


async def test_a_plain_method_that_reads_past_its_requests_fails():
    async with serving(mount=mount_of(Blocking())) as stub:
        assert (await refusal(stub.In(iter([]), timeout=20))).code() == Code.UNKNOWN


async def test_a_public_servicer_is_open():
    async with serving(lambda app: app.use(passwords()), mount=mount_of(Async(), public=True)) as stub:
        assert await call(stub, "One") == ["a"]


@pytest.mark.parametrize("own", [False, True])
async def test_health_stays_open(own):
    mount = mount_of(Async())
    if own:
        mount.add_servicer(health_pb2_grpc.add_HealthServicer_to_server, health.aio.HealthServicer())
    async with serving(lambda app: app.use(passwords()), mount=mount) as stub:
        reply = await health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING


@SHAPES
@pytest.mark.parametrize("kind", [Async, Blocking])
async def test_an_exception_is_told_to_the_log_and_not_to_the_caller(kind, method, caplog):
    async with serving(mount=mount_of(kind())) as stub:
        failure = await refusal(call(stub, method, "raise"))
    assert (failure.code(), "hunter2" in failure.details()) == (Code.UNKNOWN, False)
    assert "hunter2" in caplog.text


async def test_a_servicers_own_statuses_stand():
    async with serving(mount=mount_of(Async())) as stub:
        aborted = await refusal(call(stub, "One", "abort"))
        assert (aborted.code(), aborted.details()) == (Code.NOT_FOUND, "No such note.")
        assert (await refusal(call(stub, "Read"))).code() == Code.UNIMPLEMENTED
