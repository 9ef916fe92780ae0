"""What a page is made of. None of it is markup, so nothing that a page shows can act in the browser."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

from benzene_hosting.host import Host

PAGE_SIZE: Final = 100
PAST_THE_END = "The rest are on earlier pages."
Tone = Literal["good", "warning", "bad", "plain"]


class Link(NamedTuple):
    """To the same page, with this query."""

    text: str
    query: Mapping[str, str]


class State(NamedTuple):
    """A word in a colour."""

    text: str
    tone: Tone = "plain"


class Action(NamedTuple):
    """A button. It posts its `name` to the page's `act`, with the ids that were chosen."""

    name: str
    #: If it cannot be undone, the question that is asked first.
    question: str = ""


class Note(NamedTuple):
    text: str
    tone: Tone = "plain"


class Text(NamedTuple):
    """Shown as it is, lines and all."""

    title: str
    text: str


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    #: A cell is a `Link`, a `State`, a time, `None`, or anything that has a text.
    rows: Sequence[Sequence[object]]
    empty: str = "There are none."
    links: Sequence[Link] = ()
    #: One for each row, if rows can be chosen for the page's actions.
    ids: Sequence[str] = ()


class Box(NamedTuple):
    title: str
    lines: Sequence[str] = ()
    tone: Tone = "plain"


class Picture(NamedTuple):
    """Boxes that lead to the one in the middle, and boxes that it leads to."""

    inbound: Sequence[Box]
    middle: Box
    outbound: Sequence[Box]


class Choices(NamedTuple):
    """The page's views, of which it shows the `current`."""

    links: Sequence[Link]
    current: str


class Search(NamedTuple):
    """A field for the query value `find`."""

    hint: str


Block = Note | Text | Table | Picture | Choices | Search


@dataclass(frozen=True)
class Visit:
    host: Host
    #: The visitor's own text.
    query: Mapping[str, str]

    @property
    def skip(self) -> int:
        """How many rows the earlier pages have had."""
        text = self.query.get("skip", "")
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0

    def finds(self, *cells: object) -> bool:
        """Whether a row has what the visitor searches for."""
        wanted = self.query.get("find", "").strip().casefold()
        return not wanted or any(wanted in str(getattr(each, "text", each)).casefold() for each in cells)

    def turning(self, has_more: bool) -> list[Link]:
        """Links to the pages before and after this one."""
        back = Link("Previous", {**self.query, "skip": str(max(0, self.skip - PAGE_SIZE))})
        on = Link("Next", {**self.query, "skip": str(self.skip + PAGE_SIZE)})
        return [back] * bool(self.skip) + [on] * has_more

    def paged(
        self, title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], empty: str
    ) -> Table:
        """A table of the rows that are searched for, a page at a time."""
        found, end = [row for row in rows if self.finds(*row)], self.skip + PAGE_SIZE
        empty = PAST_THE_END if found else "Nothing fits the search." if rows else empty
        return Table(
            f"{title} ({len(found):,})",
            columns,
            found[self.skip : end],
            empty,
            self.turning(len(found) > end),
        )


class ConsolePage(NamedTuple):
    """Register one with `add_instance`, and the console has it."""

    title: str
    show: Callable[[Visit], Awaitable[Sequence[Block]]]
    #: Given an action's name and the chosen ids, it returns how many it has acted on.
    act: Callable[[Visit, str, Sequence[str]], Awaitable[int]] | None = None
    actions: Sequence[Action] = ()

    @property
    def name(self) -> str:
        """The last segment of the page's path."""
        return "-".join(self.title.lower().split())
