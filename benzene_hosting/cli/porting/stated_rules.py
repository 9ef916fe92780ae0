"""The rules of a .NET validator, which a document names in a member's description."""

import json
import re

from benzene.contract.hashes import Json

#: On an array that is a set in C#.
DISTINCT = "x-benzene-distinct"
UNNAMED = "a rule that the contract does not name"
_FIRST_WORDS = re.compile(
    r"Not (Empty|Null|Equal To)\b|(Greater|Less) Than\b|M(in|ax)imum Length of \d|Regex |Is (one of '|[A-Z])"
)
_IN_KEYWORDS = re.compile(r"Not Null|M(in|ax)imum Length of \d+ characters")
_COMPARISON = re.compile(
    r"(Greater|Less) Than( Or Equal To)? (-?(0|[1-9]\d{0,28})(\.\d{1,28})?(E[+-]\d\d?)?)", re.ASCII
)


class StatedRules:
    """What one member's schema says besides the usual keywords, as in "Not Empty. Less Than 10"."""

    def __init__(self, member: Json) -> None:
        #: The rules that schema keywords can state, such as `minimum`.
        self.bounds: Json = {}
        #: The names in `HELPERS` of the validators for rules that have no keyword.
        self.checks = ["EMAIL"] if member.get("format") == "email" and member.get("type") == "string" else []
        #: The rules that cannot be generated, in the document's words.
        self.others = [
            f"the format {form}" for form in ("tel", "credit-card") if member.get("format") == form
        ]
        text = member.get("description")
        #: Whether the description is a list of rules, rather than prose.
        self.is_listed = text == "" or bool(text and _FIRST_WORDS.match(text))
        rules = _split(member) if self.is_listed else []
        self.needs_a_value = "Not Empty" in rules or "Not Null" in rules
        for rule in rules:
            self._read(rule, member)
        if text == "":  # The member has rules, and .NET has words for none of them.
            self.others.append(UNNAMED)

    def _read(self, rule: str, member: Json) -> None:
        kind = member.get("type")
        if rule == "Not Empty" and kind == "array":
            self.bounds["minItems"] = max(1, member.get("minItems", 0))
        elif rule == "Not Empty":
            self.checks.append("NOT_EMPTY")
        elif rule == "Is Guid" and kind == "string":
            self.checks.append("GUID")
        elif (found := _COMPARISON.fullmatch(rule)) and kind in ("integer", "number"):
            self._bound(member, found[1] == "Greater", json.loads(found[3]), exclusive=not found[2])
        elif not _IN_KEYWORDS.fullmatch(rule) and not (rule == "Is Valid Email" and "EMAIL" in self.checks):
            self.others.append(rule.strip())

    def _bound(self, member: Json, is_lower: bool, limit: float, exclusive: bool) -> None:
        """Of two bounds on one side, the tighter holds."""
        key, sign = ("minimum", 1) if is_lower else ("maximum", -1)
        flag, known = f"exclusive{key.capitalize()}", member | self.bounds
        if key not in known or (sign * limit, exclusive) > (sign * known[key], known.get(flag) is True):
            self.bounds |= {key: limit} | ({flag: exclusive} if exclusive or flag in known else {})


def _split(member: Json) -> list[str]:
    """Without the rules that `pattern` and `enum` state, whose text may hold the separator."""
    text = f". {member['description']}. "
    choices = ", ".join(f"'{each}'" for each in member.get("enum", ()))
    for stated in (f"Regex {member.get('pattern')}", f"Is one of {choices}"):
        text = text.replace(f". {stated}. ", ". ", 1)
    return [rule for rule in text.split(". ") if rule]
