"""The middleware pipeline, for invocations and for sends alike."""

from collections.abc import Awaitable, Callable
from types import MethodType
from typing import Any, Self

from benzene.container.components import Component
from benzene.errors import StartupError

Next = Callable[[], Awaitable[None]]
Step = Callable[[Any], Awaitable[None]]


class Pipeline:
    """Middleware in order: classes (built for each invocation), objects with `handle`, or functions."""

    def __init__(self, *middleware: Any) -> None:
        self.components = [as_middleware(each) for each in middleware]

    def use(self, middleware: Any) -> Self:
        """Add middleware inside what is there already."""
        self.components.append(as_middleware(middleware))
        return self

    def around(self, innermost: Step) -> Step:
        """One callable that runs the middleware and then `innermost`."""
        step = innermost
        for component in reversed(self.components):
            step = _link(component, step)
        return step

    def around_last(self, last: Callable[[Any, Next], Awaitable[None]]) -> Step:
        """`around` for a last step that has the shape of middleware."""
        return self.around(lambda context: last(context, _end))

    async def run(self, context: Any) -> None:
        """Run the middleware alone. Classes and dependencies are taken from `context.scope`."""
        await self.around(_end)(context)


def as_middleware(middleware: Any) -> Component:
    """Raises `StartupError` unless `middleware` is async and takes `(context, next)`."""
    if isinstance(middleware, Component):
        return middleware
    component = Component(middleware, "handle", "middleware", leading=2)
    if not component.is_async or len(component.parameters) != 2:
        raise StartupError(
            f"The middleware {component} has an unusable signature. Write it as "
            "`async def handle(self, context, next)`, or `async def name(context, next)`."
        )
    return component


async def _end(context: Any = None) -> None:
    """What follows the last step."""


def _link(component: Component, rest: Step) -> Step:
    """`next` is `rest` bound to the context as a method, which is the cheapest kind of partial call."""
    if not component.uses_container:
        call = component.function_of(component.target)
        return lambda context: call(context, MethodType(rest, context))
    key, function_of = component.key, component.function_of

    async def step(context: Any) -> None:
        await function_of(await context.scope.get(key))(context, MethodType(rest, context))

    return step
