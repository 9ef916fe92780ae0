"""An upload's name and type are only the caller's word, so what is stored is a new image of its pixels."""

from io import BytesIO
from typing import BinaryIO

from PIL import Image, ImageOps

MAX_PIXELS = 50_000_000  # A small file can unpack to gigabytes.


def as_jpeg(file: BinaryIO) -> bytes | None:
    """At most 800 pixels each way, and without the camera's location. `None` if the file is no photo."""
    try:
        with Image.open(file, formats=["JPEG", "PNG", "WEBP"]) as image:
            if image.width * image.height > MAX_PIXELS:
                return None
            image.thumbnail((800, 800))
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except Exception:  # For damaged data Pillow raises almost anything, even TypeError.
        return None
    upright.save(jpeg := BytesIO(), "JPEG", comment=b"")
    return jpeg.getvalue()
