"""One tool call, from its arguments through the pipeline to its result. It needs no SDK."""

import asyncio
from types import NoneType
from typing import Any

from benzene import Content, Context, Headers, PayloadError, Result, Status, Topic
from benzene.dispatch.exceptions import unexpected_failure
from benzene.dispatch.invoker import NO_RESULT, Invoker
from benzene.dispatch.local import LocalMapper
from benzene.dispatch.mapping import PayloadMapper, is_stream
from benzene.dispatch.problems import problem_of
from benzene.logs import log
from benzene.serialization import json_or_default
from benzene_hosting.host import Host
from benzene_hosting.mcp.tools import Tool
from benzene_hosting.parts import Mount


class ToolCrashed(Exception):
    """A custom tool raised what nothing maps. The text holds a reference, and nothing of the cause."""


class Invokers:
    """The invokers of one entry point."""

    def __init__(self, host: Host, *mounts: Mount) -> None:
        self.json = json_or_default(host.serializer)
        self.as_text = host.invoker(*mounts, mapper=PayloadMapper(self.json))
        self.as_objects = host.invoker(*mounts, mapper=LocalMapper(self.json))

    def outside_pipeline(self, headers: Headers, native: Any) -> Context:
        """A context for work outside the pipeline: the check of a caller, or a custom tool's own code."""
        context = Context(Topic(""), None, headers, "mcp", native)
        context.invoker, context.scope = self.as_text, self.as_text.runtime.container.root
        return context


class ToolCall:
    """A call, which starts when it is constructed. It is also the `McpDispatcher` of a custom tool."""

    session: str | None = None
    deadline: float | None = None
    cancelled = False

    def __init__(
        self, tool: Tool, arguments: bytes, invokers: Invokers, headers: Headers, native: Any
    ) -> None:
        self.tool, self.writes = tool.record.name, tool.record.writes
        self._invokers = invokers
        self._headers = headers
        self._native = native
        self._running: set[Context] = set()
        #: An invocation that was refused for want of a token or a scope.
        self._refused: Context | None = None
        self._has_acted = False
        #: A task of its own, since anyio's cancellation is raised again at every `await`, even in a rollback.
        self.task = asyncio.create_task(self._run(tool, arguments))

    async def __call__(self, topic: str, message: Any = None, *, version: str = "") -> Result[Any]:
        context = await self._invoke(self._invokers.as_objects, Topic(topic, version), message)
        return context.result or NO_RESULT

    def abandon(self) -> bool:
        """Note that nobody waits for the result, and say whether the call may be cancelled for that."""
        self.cancelled = True
        for context in self._running:
            context.cancelled = True
        return not self.writes

    def cancel(self) -> None:
        self.abandon()
        self.task.cancel()

    def challenged(self) -> Context | None:
        """The refusal that failed the call, unless the client's second try would repeat a write."""
        task = self.task
        failed = task.done() and not task.cancelled() and not task.exception() and task.result()["isError"]
        return self._refused if failed and not (self.writes and self._has_acted) else None

    async def _run(self, tool: Tool, arguments: bytes) -> dict[str, Any]:
        invoker = self._invokers.as_text
        if tool.record.run is None:
            context = await self._invoke(invoker, Topic(tool.record.topic, tool.record.version), arguments)
            return _tool_result(context)
        context = self._invokers.outside_pipeline(self._headers, self._native)
        try:
            await self._run_custom(tool, arguments, context)
        except Exception as error:
            invoker.record_exception(context, error)
            if context.result == unexpected_failure(context):
                reference = context.invocation_id[-8:]  # The specification asks for eight digits.
                log.error("A custom tool failed", tool=self.tool, reference=reference, **context.log_fields)
                raise ToolCrashed(f"The tool failed. Reference: {reference}") from None
        return _tool_result(context)

    async def _run_custom(self, tool: Tool, arguments: bytes, context: Context) -> None:
        """Put the outcome of the tool's function on the context."""
        assert tool.record.run is not None
        json, declared = self._invokers.json, tool.request_type
        try:
            request = None if declared is NoneType else json.deserialize(arguments, declared)
        except PayloadError as error:
            context.error, context.result = error, error.result
            return
        context.result = await tool.record.run(request, self)
        if is_stream(payload := context.result.payload):
            await context.invoker.mapper.write_stream(context, aiter(payload), Any)
        elif isinstance(payload, Content):
            await context.invoker.write_content(context, payload)
        elif payload is not None:
            context.response_body = json.serialize(payload, Any)

    async def _invoke(self, invoker: Invoker, topic: Topic, body: Any) -> Context:
        headers = self._headers | {invoker.names.mcp_tool: self.tool}
        if self.session:
            headers[invoker.names.mcp_session] = self.session
        context = Context(topic, body, headers, "mcp", self._native)
        context.deadline, context.cancelled = self.deadline, self.cancelled
        self._running.add(context)
        try:
            await invoker.invoke(context)
        finally:
            self._running.discard(context)
        result = context.result or NO_RESULT
        self._has_acted |= result.is_successful
        refused = result.status in (Status.UNAUTHORIZED, Status.FORBIDDEN)
        if refused and "Bearer " in context.response_headers.get("www-authenticate", ""):
            self._refused = context
        return context


def _tool_result(context: Context) -> dict[str, Any]:
    result = context.result or NO_RESULT
    if result.is_successful:
        texts = [context.response_body.decode() if context.response_body else result.status]
    else:
        texts = [text.encode(errors="replace").decode() for text in _failure_texts(context, result)]
    return {
        "content": [{"type": "text", "text": text} for text in texts],
        "isError": not result.is_successful,
    }


def _failure_texts(context: Context, failure: Result[Any]) -> list[str]:
    """Built from the problem document alone, so that what the `ProblemWriter` hides stays hidden."""
    document = problem_of(context.invoker.runtime.problem_writer, failure)
    status = document.get("benzeneStatus") or failure.status
    detail = document.get("detail") or document.get("title") or "The call failed."
    told = Result.from_problem(failure.status, document)
    # A model reads only the text, and "Field required" does not say which.
    named = [f"{e.field.removeprefix('/')}: {e.message}" if e.field else e.message for e in told.errors]
    if isinstance(context.error, PayloadError) and detail == told.detail:
        return [f"{status}: {', '.join(named)}"]
    placed = "\n".join(text for text, each in zip(named, told.errors, strict=True) if each.field)
    return [f"{status}: {detail}", placed] if placed else [f"{status}: {detail}"]
