"""The last step of a send pipeline, around its transport."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from benzene.dispatch.pipeline import Step
from benzene.logs import log
from benzene.outbound.context import SendContext, SendRefused, Undelivered
from benzene.results import Result
from benzene.timers import TimeLimit


def bottom_step(
    transport: Callable[[SendContext], Awaitable[Result[Any]]], *, serializes: bool = True
) -> Step:
    """Wrap a transport's send, so that it keeps the deadline and answers with a result."""

    async def step(send: SendContext) -> None:
        if serializes:
            _ = send.body  # A message that cannot be written is the program's fault, so this raises.
        if send.has_message_id:  # Somebody chose the id, so the peer must be able to tell a repeat.
            send.headers.setdefault(send.names.idempotency_key, send.message_id)
        send.retry_after, send.outcome_unknown = None, False
        try:
            if (left := send.time_left) <= 0:
                raise TimeoutError
            with TimeLimit(left):
                send.result = await transport(send)
        except TimeoutError:
            send.result = Result.timeout(f"Sending {send.topic.id!r} did not finish in time.")
        except asyncio.CancelledError:
            send.outcome_unknown = True
            raise
        except SendRefused as refusal:
            send.result = refusal.result
        except Exception as error:
            cause: dict[str, Any] = {"reason": str(error)}
            if not isinstance(error, Undelivered):  # It may have come from reading the reply.
                cause, send.outcome_unknown = {"exc_info": error}, True
            log.warning("A send failed", sent_topic=str(send.topic), via=send.route.transport, **cause)
            send.result = Result.service_unavailable(f"{send.topic.id!r} could not be sent.")
        if send.result is not None and not send.result.is_successful:
            # A handler may return this result as its own, and its caller must not repeat the effect either.
            if send.result.outcome_unknown:
                send.outcome_unknown = True
            elif send.outcome_unknown:
                send.result = send.result.with_outcome_unknown()

    return step
