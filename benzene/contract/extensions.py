"""What the Contract Document says of headers, files, unions and parameters, which its dialect has no keywords for."""

from benzene.markers import header_fields
from benzene.serialization.shapes import Field, Record, Shape

#: On an object: the fields that headers fill, as another object, each member of which has `HEADER`.
HEADERS, HEADER = "x-benzene-headers", "x-benzene-header"
#: On the JSON form of a file: `Upload` or `Content`.
FILE = "x-benzene-file"
#: On a union, which the dialect calls any value: the schema that it really has.
UNION = "x-benzene-union"
#: On a whole request that is one of the handler's parameters: the name that a query gives it by.
PARAMETER = "x-benzene-parameter"
#: On a member whose default is made for each message, and so cannot be stated.
DEFAULTED = "x-benzene-defaulted"


def in_headers(shape: Shape | None) -> dict[Field, str]:
    """The fields that are marked `FromHeader`, each with its header."""
    if not (isinstance(shape, Record) and shape.cls and (headers := header_fields(shape.cls))):
        return {}
    return {field: headers[field.name] for field in shape.fields if field.name in headers}
