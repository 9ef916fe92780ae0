"""Asks for a password, and prints the two settings that have no default: `python -m samples.catalog >> .env`."""

import secrets
from getpass import getpass

from samples.catalog.passwords import hash_password

password = getpass("Choose the catalog's password: ")
if len(password) < 8:
    raise SystemExit("A password has at least 8 characters.")
print(f"CATALOG__PASSWORD_HASH={hash_password(password)}")
print(f"CATALOG__SECRET_KEY={secrets.token_urlsafe(32)}")
