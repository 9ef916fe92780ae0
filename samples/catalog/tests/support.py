import secrets
from io import BytesIO

from PIL import Image

from samples.catalog.passwords import hash_password

PASSWORD = secrets.token_urlsafe()
PASSWORD_HASH = hash_password(PASSWORD)
BROWSER = {"accept": "text/html,*/*;q=0.8"}


def settings(folder):
    return {
        "CATALOG__PASSWORD_HASH": PASSWORD_HASH,
        "CATALOG__SECRET_KEY": secrets.token_urlsafe(32),
        "CATALOG__CONNECTION_STRING": f"sqlite+aiosqlite:///{folder}/catalog.db",
        "CATALOG__PAGE_SIZE": "2",
    }


def picture(size=(120, 80), format="PNG", mode="RGB", **options):
    Image.new("RGB", size, "teal").convert(mode).save(file := BytesIO(), format, **options)
    return file.getvalue()
