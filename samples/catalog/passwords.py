"""A password is kept as `salt:digest`."""

import hashlib
import secrets


def hash_password(password: str, salt: str | None = None) -> str:
    salt = salt or secrets.token_hex(16)
    digest = hashlib.scrypt(password.encode(), salt=salt.encode(), n=2**14, r=8, p=5)
    return f"{salt}:{digest.hex()}"


def matches(password: str, hashed: str) -> bool:
    return secrets.compare_digest(hash_password(password, salt=hashed.partition(":")[0]), hashed)
