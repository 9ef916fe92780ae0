"""What all the invokers of a host share."""

from collections.abc import Sequence
from dataclasses import dataclass

from benzene.container import Container
from benzene.dispatch.exceptions import ExceptionMapper, ExceptionMapping
from benzene.dispatch.problems import ProblemWriter
from benzene.dispatch.router import MessageRouter
from benzene.dispatch.versions import Targets, VersionSelector
from benzene.headers import HeaderNames
from benzene.ids import IdGenerator


@dataclass(eq=False, repr=False)
class Runtime:
    """The container builds it once, so a replaced service costs nothing for each message."""

    container: Container
    targets: Targets
    router: MessageRouter
    version_selector: VersionSelector
    exception_mapper: ExceptionMapper
    exception_mappings: Sequence[ExceptionMapping]
    problem_writer: ProblemWriter
    ids: IdGenerator
    names: HeaderNames
