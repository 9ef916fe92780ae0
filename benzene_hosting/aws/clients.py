"""boto3 clients for asynchronous code. Everything that calls AWS gets its client here."""

import asyncio
import contextvars
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import field
from functools import partial
from typing import Any, ClassVar, TypeVar

from benzene import StartupError
from benzene_hosting.aws.threads import DaemonPool
from benzene_hosting.configuration import Count, Seconds
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.parts import Part, if_imported

T = TypeVar("T")

#: The most messages that SQS takes or gives in one call.
SQS_BATCH = 10
_REGION = r"(?:^arn:[^:]+:[^:]+:|^https://sqs(?:-fips)?\.)([a-z]{2,4}(?:-[a-z]+)+-\d+)[:.]"
#: When the caller of this thread's call stops waiting.
_deadline = contextvars.ContextVar[float | None]("deadline", default=None)
#: A session is not thread-safe, though its clients are, and every part may share the registered one.
_session_lock = threading.Lock()


class AwsOptions(Part):
    """The settings of a part that calls AWS. Credentials are the registered session's, or else boto3's own."""

    #: A VPC endpoint or an emulator. By default, `AWS_ENDPOINT_URL` or else AWS's own. A queue's URL does not
    #: choose the endpoint.
    endpoint_url: str | None = None
    #: By default, the region in the resource's URL or ARN, else the session's or the environment's.
    region: str | None = None
    #: A profile of the shared credentials file, to use in place of the registered session.
    profile: str | None = None
    #: How many calls run at once.
    max_connections: Count = 32
    #: How long opening a connection may take.
    connect_timeout: Seconds = 5
    #: The registered `boto3.Session`, if it is to be used. `start` sets it.
    session: Any = field(default=None, init=False)

    needs: ClassVar[tuple[str, ...]] = ("boto3",)
    extra: ClassVar[str] = "aws"

    def configure(self, app: AppBuilder) -> None:
        super().configure(app)
        app.accept_client("boto3.Session")

    async def start(self, host: Host, /, *services: Any, **named: Any) -> None:
        # An application that has registered a session has imported boto3.
        if not self.profile and (boto3 := if_imported("boto3")) and boto3.Session in host.services:
            self.session = await host.get(boto3.Session)


class AwsClient:
    """One service's client, whose calls run on threads of its own. boto3 is imported on first use.

    `resource` is a URL or ARN that may name the region. `attempts` counts boto3's own retries.
    """

    def __init__(
        self,
        service: str,
        options: AwsOptions,
        resource: str = "",
        *,
        read_timeout: float = 30,
        attempts: int = 3,
    ) -> None:
        self._service = service
        self._options = options
        self._resource = resource
        self._read_timeout = read_timeout
        self._attempts = attempts
        self._threads = DaemonPool(options.max_connections, f"benzene-{service}")
        self._making = threading.Lock()
        self._client: Any = None

    async def open(self) -> None:
        """Make the client now, so that a missing region or a bad address fails start-up. Nothing is sent."""
        await self.run(self._get)

    async def call(
        self, operation: str, deadline: float | None = None, /, **arguments: Any
    ) -> dict[str, Any]:
        """A boto3 method by name. If the caller is cancelled, a call that has begun still runs.

        It is not retried after `deadline`, a `time.monotonic()` value, and stops waiting soon after it.
        """
        work = partial(self.call_blocking, operation, **arguments)
        return await asyncio.wrap_future(self.submit(work, deadline))

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Await blocking work, on one of the client's threads."""
        return await asyncio.wrap_future(self.submit(partial(work, *arguments)))

    def submit(self, work: Callable[[], T], deadline: float | None = None) -> Future[T]:
        """Begin blocking work on one of the client's threads."""
        variables = contextvars.copy_context()  # Instrumentation of boto3 finds its parent span there.
        variables.run(_deadline.set, deadline)
        return self._threads.submit(lambda: variables.run(work))

    def call_blocking(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """`call`, on the caller's thread. A streamed member, such as S3's `Body`, comes back as bytes."""
        from botocore.exceptions import NoCredentialsError

        try:
            reply = getattr(self._get(), operation)(**arguments)
        except NoCredentialsError:
            self._client = None  # A client looks for credentials only once.
            raise
        return {name: value.read() if hasattr(value, "read") else value for name, value in reply.items()}

    def endpoint(self) -> str:
        """The service's address. This blocks while the client is made."""
        return str(self._get().meta.endpoint_url)

    def queue_url(self, queue: str) -> str:
        """From an SQS queue's ARN or URL. Looking it up would need another permission. This may block."""
        if not queue.startswith("arn:"):
            return queue
        account, name = queue.split(":")[4:]
        return f"{self.endpoint().rstrip('/')}/{account}/{name}"

    def close(self) -> None:
        self._threads.close()
        if self._client is not None:
            self._client.close()

    def _get(self) -> Any:
        with self._making:
            if self._client is None:
                self._client = self._make()
                self._client.meta.events.register("request-created", self._keep_deadline)
            return self._client

    def _keep_deadline(self, request: Any, **_: Any) -> None:
        """botocore calls this before each attempt."""
        if (deadline := _deadline.get()) is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            # A little longer than the caller waits, so that the caller's own timeout fires first.
            request.context["read_timeout"] = min(left + 0.5, self._read_timeout)

    def _make(self) -> Any:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import NoRegionError, ProfileNotFound

        options, named = self._options, re.search(_REGION, self._resource)
        region = options.region or (named[1] if named else None)
        usual_region = os.environ.get("AWS_REGION") or None  # boto3 reads only AWS_DEFAULT_REGION.
        config = Config(
            connect_timeout=options.connect_timeout,
            read_timeout=self._read_timeout,
            max_pool_connections=options.max_connections,
            retries={"mode": "standard", "total_max_attempts": self._attempts},
            tcp_keepalive=True,
        )
        try:
            session = options.session or boto3.Session(
                profile_name=options.profile or None, region_name=region or usual_region
            )
            with _session_lock if options.session else nullcontext():
                region = region or session.region_name or usual_region
                return session.client(
                    self._service, region, endpoint_url=options.endpoint_url or None, config=config
                )
        except NoRegionError:
            problem = f"has no region. Set {options.section}:region, or AWS_REGION"
        except ProfileNotFound:
            problem = f"names a profile that does not exist. See {options.section}:profile and AWS_PROFILE"
        except ValueError:
            problem = f"has an invalid address. See {options.section}:endpoint_url and :region"
        raise StartupError(f"{options!r} {problem}.")


def numbered(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The entries of a batch call, each with the id that its answer refers to."""
    return [{"Id": str(number), **entry} for number, entry in enumerate(entries)]


def error_code(error: BaseException) -> str:
    """The code with which AWS refused a call, such as `NoSuchKey`; empty for any other error."""
    return str(_response(error).get("Error", {}).get("Code", ""))


def http_status(error: BaseException) -> int:
    """The status with which AWS refused a call; 0 for any other error."""
    return int(_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def never_left(error: BaseException, operation: str) -> bool:
    """Whether a call failed before its request was sent."""
    if isinstance(error, StartupError | ImportError):  # On Lambda, the first call makes the client.
        return True
    from botocore import exceptions as errors
    from botocore import xform_name

    if isinstance(error, errors.ClientError):  # Another operation's error is from fetching credentials.
        return bool(xform_name(error.operation_name) != operation)
    unreached = errors.EndpointConnectionError | errors.ConnectTimeoutError | errors.ProxyConnectionError
    unbuilt = errors.NoCredentialsError | errors.CredentialRetrievalError | errors.ParamValidationError
    return isinstance(error, unreached | unbuilt)


def _response(error: BaseException) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return response if isinstance(response, dict) else {}
