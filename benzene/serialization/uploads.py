"""Where a type takes files."""

from benzene.serialization.shapes import Items, Record, Shape, options_of
from benzene.upload import Upload


def is_upload(shape: Shape) -> bool:
    return isinstance(shape, Record) and shape.cls is Upload


def takes_one_file(shape: Shape) -> bool:
    return any(map(is_upload, options_of(shape)))


def takes_files(shape: Shape) -> bool:
    """Whether a value of this shape may be a file, or a list of them."""
    lists = [each for each in options_of(shape) if isinstance(each, Items)]
    items = [item for each in lists for item in (*each.leading, each.rest) if item]
    return any(map(takes_one_file, (shape, *items)))


def form_has_files(request: Shape) -> bool:
    """Whether a form could give this request a file: it is one, or has a field for one."""
    fields = [field for each in options_of(request) if isinstance(each, Record) for field in each.fields]
    return takes_files(request) or any(takes_files(field.shape) for field in fields)
