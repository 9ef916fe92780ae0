"""A validator to fill in, for each request that has rules which could not be generated."""

from benzene.contract.hashes import Json
from benzene_hosting.cli.porting.models import Models
from benzene_hosting.cli.porting.names import Names
from benzene_hosting.cli.porting.plan import Model


def validators_source(document: Json, models: Models, imports: str) -> str:
    """Empty if there is no such request."""
    requests = {each.name: each for e in document["requests"] for each in models.classes_of(e, "request")}
    names = Names(model.name for model in models.classes)
    stubs = {name: rules for name, model in requests.items() if (rules := _unchecked(model))}
    classes = {name: names.claim(f"{name}Validator") for name in stubs}
    if not stubs:
        return ""
    bodies = "".join(_stub(classes[name], name, rules) for name, rules in stubs.items())
    added = "".join(f"    app.add_validator({name}, {validator})\n" for name, validator in classes.items())
    return f'''"""The source's rules that models.py does not check. Until you write one, it refuses nothing.

Put a check that yields `benzene.Error(message, field="/member")` in place of each warning.
"""
import logging
from collections.abc import Iterable
import benzene
from benzene_hosting import AppBuilder
{imports}
logger = logging.getLogger(__name__)
{bodies}
def add_to(app: AppBuilder) -> None:
{added}'''


def _stub(name: str, request: str, rules: list[str]) -> str:
    warnings = "".join(f'        logger.warning("Not checked: %s", {rule!r})\n' for rule in rules)
    return f"""
class {name}:
    def validate(self, request: {request}) -> Iterable[benzene.Error]:
{warnings}        yield from ()
"""


def _unchecked(request: Model) -> list[str]:
    """The unchecked rules of a request and its nested classes, since a validator gets only whole requests."""
    reached = [request]
    for model in reached:
        reached += [each for each in dict.fromkeys(model.uses) if each not in reached]
    return [rule for model in reached for rule in model.unchecked]
