"""The annotations and base classes that generated models use. A module gets only those that it needs."""

HELPERS = {
    "OMIT_NONE": """
#: The member is never null: without a value, it is left out.
OMIT_NONE = Field(exclude_if=lambda value: value is None)
""",
    "OPTIONAL": """
#: The contract lets the member be null or absent. Without a value, it is left out.
OPTIONAL = Field(exclude_if=lambda value: value is None, json_schema_extra={"nullable": True})
""",
    "NOT_EMPTY": '''
def _not_empty(value: Any) -> Any:
    """As in FluentValidation, blank text and the default of any type are empty."""
    content = value.strip() if isinstance(value, str) else value
    unset = UUID(int=0), date.min, time.min, datetime.fromordinal(1), datetime.min.replace(tzinfo=UTC)
    if not content or content in unset:
        raise PydanticCustomError("not_empty", "Input should not be empty")
    return value

NOT_EMPTY = AfterValidator(_not_empty)
''',
    "EMAIL": '''
def _email(text: str | None) -> str | None:
    """.NET asks only for one @, with something on each side."""
    if text is not None and not re.fullmatch("[^@]+@[^@]+", text):
        raise PydanticCustomError("email", "Input should be an email address")
    return text

EMAIL = AfterValidator(_email)
''',
    "GUID": """
def _guid(text: str | None) -> str | None:
    if text:
        UUID(text)  # It raises ValueError for anything else.
    return text

GUID = AfterValidator(_guid)
""",
    "DISTINCT": """
#: A HashSet in C#: a repeated item is dropped, and the order is kept.
DISTINCT = AfterValidator(lambda items: items and list({repr(item): item for item in items}.values()))
""",
    "XmlName": '''
def XmlName(name: str) -> Any:
    """C#'s spelling of the member, for XmlFormat. .NET skips an element that is in another case."""
    return Field(json_schema_extra={"xml": {"name": name}})
''',
    "NumberedEnum": '''
class NumberedEnum(IntEnum):
    """As in C#, a number that has no name is a value too."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if type(value) is not int:
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = str(value), value
        return member
''',
    "NamedEnum": '''
class NamedEnum(StrEnum):
    """As in C#, a member is also read in another case, and by its number, taken to count from 0."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        spellings = {key: each for number, each in enumerate(cls) for key in (str(number), each.lower())}
        return spellings.get(str(value).lower()) if type(value) in (int, str) else None
''',
}
