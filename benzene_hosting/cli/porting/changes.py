"""What changed between two contracts, and whether it breaks those who call or listen to the service."""

import json
import re
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from benzene.contract.extensions import FILE, HEADER, PARAMETER, UNION
from benzene.contract.hashes import PARTS, Json, is_annotation
from benzene.serialization import fold
from benzene_hosting.cli.porting.document import payloads, topic_of
from benzene_hosting.cli.porting.schemas import Resolver, View, descendants, enum_names, options, tags

_LOWER = ("minimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "maxLength", "maxItems", "maxProperties")
_STRUCTURE = {"type", "nullable", "enum", "properties", "required", "items", "additionalProperties"}
_STRUCTURE |= {"oneOf", "anyOf"}
# Formats in which a value has a set form. The others say nothing that a reader checks.
_FORMS = ("uuid", "date", "time", "date-time", "date-span", "byte")
_PARAMETER = re.compile(r"\{(\w+)(?::[^{}]*)?\}")
_ANYTHING: Json = {}


class Change(NamedTuple):
    breaking: bool
    #: `requests`, `events` or `sends`.
    list: str
    topic: str
    version: str
    #: A path such as `response.lines[].sku`. Empty for the entry as a whole.
    where: str
    what: str


class _Difference(NamedTuple):
    where: str
    what: str
    #: Some value that was allowed no longer is, which breaks those who send it.
    narrows: bool = False
    #: Some value is newly allowed, which breaks those who read it.
    widens: bool = False


def compare(old: Json, new: Json) -> list[Change]:
    """The changes, breaking ones first. What a service sends to others is listed, and breaks no caller."""
    changes, sides = [], (_Side(old), _Side(new))
    for kind in PARTS:
        before, after = ({topic_of(entry): entry for entry in each[kind]} for each in (old, new))
        for topic in sorted(before | after):
            if topic in before and topic in after:
                found = list(_entry_changes(*sides, kind, before[topic], after[topic]))
            else:
                found = [(topic in before, "", "was removed" if topic in before else "was added")]
            changes += [Change(breaks and kind != "sends", kind, *topic, *rest) for breaks, *rest in found]
    return sorted(changes, key=lambda change: not change.breaking)


class _Side(Resolver):
    def __init__(self, document: Json) -> None:
        roots = (entry[part] for entry, part in payloads(document, *PARTS))
        super().__init__(document["components"]["schemas"], roots)
        schemas = list(descendants(self._roots))
        #: The ids of the unions that only an extension describes.
        self.unions = {id(each[UNION]) for each in schemas if UNION in each}
        #: The dialect lets a union be written as any value. A document that describes one describes them all.
        self.may_hide_unions = not any(map(options, schemas))
        # A Python service states its defaults. The other ports read a missing nullable member as null.
        self._null_is_default = document.get("runtime") != "python"

    def must_be_sent(self, record: Json, name: str) -> bool:
        """`required` says only that a member is always written. A request can still leave it to a default."""
        member = self.view(record["properties"][name])
        defaulted = member.has_default or (member.nullable and self._null_is_default)
        return name in record.get("required", ()) and not defaulted

    def member(self, record: Json, name: str, *, like: View) -> Json:
        """A discriminator's values are listed in its mapping or on the member. They are compared in one place."""
        schema: Json = record["properties"][name]
        tag, values = self.tagged.get(id(record), ("", []))
        return {"type": "string", "enum": values} if name == tag and "enum" in like.schema else schema


def _entry_changes(
    old: _Side, new: _Side, kind: str, was: Json, now: Json
) -> Iterator[tuple[bool, str, str]]:
    before, after = _routes(was), _routes(now)
    yield from ((True, before[key], "was removed") for key in before if key not in after)
    yield from ((False, after[key], "was added") for key in after if key not in before)
    if kind == "requests":
        yield from (
            (True, "request", what) for what in _lone_parameter(was["request"], now["request"], before)
        )
    for part in PARTS[kind]:
        if part in was and part in now:
            for found in _Comparison(old, new, part).of(was[part], now[part], part):
                yield found.narrows if part == "request" else found.widens, found.where, found.what
        elif part in was or part in now:
            yield part in was, part, "was removed" if part in was else "was added"


def _lone_parameter(was: Json, now: Json, routes: Collection[str]) -> Iterator[str]:
    """What breaks the HTTP callers of a handler whose one parameter is the whole request."""
    if routes and PARAMETER in was and "default" in was and "default" not in now:
        yield "is now required"
    before, after = (each.get(PARAMETER, "request") for each in (was, now))
    # With no default, it takes a route's parameter whatever that is called.
    goes_by_name = "default" in now or (PARAMETER in was and any("{" not in route for route in routes))
    if routes and goes_by_name and fold(before) != fold(after):
        yield f"was the parameter {before}, is now {after}"


def _routes(entry: Json) -> dict[str, str]:
    """By a key that ignores case, outer slashes and constraints, but not the member that a parameter fills."""
    routes = (
        f"{each['method'].upper()} /{each['path'].lstrip('/')}" for each in entry.get("httpMappings", ())
    )
    return {
        _PARAMETER.sub(lambda p: f"{{{fold(p[1])}}}", route).lower().rstrip("/"): route for route in routes
    }


class _Comparison:
    """Visits each pair of types once, by its shortest path, so it ends on recursive ones."""

    def __init__(self, old: _Side, new: _Side, part: str) -> None:
        self._old, self._new, self._part, self._inbound = old, new, part, part == "request"
        self._pending: deque[tuple[Json, Json, str]] = deque()

    def of(self, before: Json, after: Json, where: str) -> Iterator[_Difference]:
        self._pending.append((before, after, where))
        seen: dict[tuple[int, int], object] = {}
        while self._pending:
            before, after, where = self._pending.popleft()
            was, now = self._old.view(before), self._new.view(after)
            if was.nullable != now.nullable and not (_is_any(was) or _is_any(now)):
                what = "can now be null" if now.nullable else "can no longer be null"
                yield _Difference(where, what, was.nullable, now.nullable)
            if self._inbound and was.has_default and now.has_default:
                yield from _defaults(was.notes, now.notes, where)
            if (pair := (id(was.schema), id(now.schema))) not in seen:
                seen[pair] = was, now
                yield from self._types(was, now, where)

    def _types(self, was: View, now: View, where: str) -> Iterator[_Difference]:
        if _is_any(was) or _is_any(now):
            vague, exact, other = (self._old, self._new, now) if _is_any(was) else (self._new, self._old, was)
            is_hidden_union = vague.may_hide_unions and id(other.schema) in exact.unions
            if _is_any(was) != _is_any(now) and not is_hidden_union:
                yield _Difference(
                    where, f"was {_label(was)}, is now {_label(now)}", _is_any(was), _is_any(now)
                )
            return
        if options(was.schema) or options(now.schema):
            yield from self._options(was, now, where)
            if not (options(was.schema) and options(now.schema)):
                return
        elif was.type != now.type:
            narrows = (was.type, now.type) != ("integer", "number") and bool(now.type)
            widens = (was.type, now.type) != ("number", "integer") and bool(was.type)
            yield _Difference(where, f"was {_label(was)}, is now {_label(now)}", narrows, widens)
            if narrows and widens:
                return
        yield from _files(was.schema.get(FILE), now.schema.get(FILE), where)
        yield from _values(was.schema, now.schema, where)
        yield from _meanings(was.schema, now.schema, where)
        yield from _formats(was.schema.get("format"), now.schema.get("format"), where)
        yield from _rules(was.schema, now.schema, where)
        yield from self._properties(was.schema, now.schema, where)
        if "items" in was.schema or "items" in now.schema:
            self._follow(was.schema.get("items"), now.schema.get("items"), f"{where}[]")
        before, after = (each.schema.get("additionalProperties") for each in (was, now))
        if (before is False) != (after is False):
            what = "now refuses unknown members" if after is False else "now allows unknown members"
            yield _Difference(where, what, narrows=after is False)
        elif isinstance(before, dict) or isinstance(after, dict):
            self._follow(before, after, f"{where}.*")

    def _follow(self, before: Any, after: Any, where: str) -> None:
        before, after = (each if isinstance(each, dict) else _ANYTHING for each in (before, after))
        self._pending.append((before, after, where))

    def _properties(self, was: Json, now: Json, where: str) -> Iterator[_Difference]:
        before, after = self._places(was), self._places(now)
        for place in before | after:
            at = where + place
            needed = place in before and self._is_needed(self._old, was, before[place])
            needs = place in after and self._is_needed(self._new, now, after[place])
            if place not in after:
                # In a request too: what a caller sends would be dropped, as when a member is renamed.
                yield _Difference(at, "was removed", True, True)
            elif place not in before:
                what = "was added, and is required" if needs and self._inbound else "was added"
                yield _Difference(at, what, narrows=needs)
            else:
                if needed != needs:
                    yield _Difference(
                        at, "is now required" if needs else "is no longer required", needs, needed
                    )
                one, other = was["properties"][before[place]], now["properties"][after[place]]
                self._follow(
                    self._old.member(was, before[place], like=self._new.view(other)),
                    self._new.member(now, after[place], like=self._old.view(one)),
                    at,
                )

    def _places(self, record: Json) -> dict[str, str]:
        """The members, by where they travel. A response has them all in its body."""
        places = {}
        for name, member in record.get("properties", {}).items():
            header = member.get(HEADER) if self._part != "response" else None
            places[f" header {header.lower()}" if header else f".{name}"] = name
        return places

    def _is_needed(self, side: _Side, record: Json, name: str) -> bool:
        return side.must_be_sent(record, name) if self._inbound else name in record.get("required", ())

    def _options(self, was: View, now: View, where: str) -> Iterator[_Difference]:
        """Pairs the options that are most alike, since their order and names are no part of the contract."""
        before = [self._old.view(each) for each in options(was.schema)] or [was]
        after = [self._new.view(each) for each in options(now.schema)] or [now]
        pairs = [(a, b) for a in before for b in after if a.type == b.type]
        for one, other in sorted(pairs, key=lambda pair: _likeness(*pair), reverse=True):
            if one in before and other in after:
                before.remove(one)
                after.remove(other)
                self._follow(one.schema, other.schema, f"{where}({_label(other)})")
        yield from (_Difference(where, f"can no longer be {_label(each)}", narrows=True) for each in before)
        yield from (_Difference(where, f"can now be {_label(each)}", widens=True) for each in after)


def _is_any(view: View) -> bool:
    return all(is_annotation(key) or key == "nullable" for key in view.schema)


def _label(view: View) -> str:
    return view.name or view.type or ("anything" if _is_any(view) else "one of several types")


def _likeness(one: View, other: View) -> tuple[bool, float, bool]:
    mine, theirs = (set(each.schema.get("properties", ())) for each in (one, other))
    return one.schema == other.schema, len(mine & theirs) / (len(mine | theirs) or 1), one.name == other.name


def _defaults(was: Json, now: Json, where: str) -> Iterator[_Difference]:
    if was.get("default", ...) != now.get("default", ...):
        before, after = (
            json.dumps(each["default"]) if "default" in each else "a computed one" for each in (was, now)
        )
        yield _Difference(where, f"had the default {before}, now has {after}", True)


def _files(was: str | None, now: str | None, where: str) -> Iterator[_Difference]:
    """Their JSON is alike. But only an `Upload` comes from a form, and a whole `Content` is a raw body."""
    if was != now:
        what = f"was {was or 'a plain object'}, is now {now or 'a plain object'}"
        yield _Difference(where, what, was == "Upload", where == "response" and "Content" in (was, now))


def _values(was: Json, now: Json, where: str) -> Iterator[_Difference]:
    before, after = ([json.dumps(v) for v in each.get("enum", ()) if v is not None] for each in (was, now))
    if before and after:
        if lost := sorted(set(before) - set(after)):
            yield _Difference(where, f"can no longer be {', '.join(lost)}", narrows=True)
        if gained := sorted(set(after) - set(before)):
            yield _Difference(where, f"can now be {', '.join(gained)}", widens=True)
    elif before or after:
        what = f"is now limited to {', '.join(after)}" if after else "is no longer limited to listed values"
        yield _Difference(where, what, bool(after), bool(before))


def _meanings(was: Json, now: Json, where: str) -> Iterator[_Difference]:
    """The same values can come to mean something else, as when a member is put into the middle of an enum."""
    after = {fold(name): value for name, value in enum_names(now).items()}
    for name, value in enum_names(was).items():
        if after.get(fold(name), value) != value:
            yield _Difference(where, f"had {value} for {name}, now has {after[fold(name)]}", True, True)
    old, new = tags(was), tags(now)
    if old and new:
        yield from (_Difference(where, f"lost the tag {tag}", narrows=True) for tag in old if tag not in new)
        yield from (_Difference(where, f"gained the tag {tag}", widens=True) for tag in new if tag not in old)
        for tag in (tag for tag in old if new.get(tag, old[tag]) != old[tag] and old[tag] in new.values()):
            yield _Difference(where, f"had the tag {tag} for {old[tag]}, now for {new[tag]}", True, True)


def _formats(was: str | None, now: str | None, where: str) -> Iterator[_Difference]:
    what = f"had the format {was or 'none'}, now has {now or 'none'}"
    if {was, now} == {"int32", "int64"}:
        yield _Difference(where, what, now == "int32", now == "int64")
    elif was != now and (was in _FORMS or now in _FORMS):
        yield _Difference(where, what, now in _FORMS, was in _FORMS)


def _rules(was: Json, now: Json, where: str) -> Iterator[_Difference]:
    """A rule that we cannot order, such as a pattern, breaks both ways when it changes."""
    for key in sorted(key for key in was | now if key not in _STRUCTURE and not is_annotation(key)):
        before, after = (_rule(each, key) for each in (was, now))
        if before == after or ({type(before), type(after)} == {int, float} and float(before) == float(after)):
            continue
        narrows, widens = after is not None, before is not None
        if narrows and widens and key in _LOWER + _UPPER:
            narrows = (after > before) == (key in _LOWER)
            widens = not narrows
        shown = ["none" if each is None else json.dumps(each) for each in (before, after)]
        yield _Difference(where, f"had {key} {shown[0]}, now has {shown[1]}", narrows, widens)


def _rule(schema: Json, key: str) -> Any:
    value = schema.get(key)
    if key == "discriminator" and value:
        return value.get("propertyName")
    return None if value is False else value
