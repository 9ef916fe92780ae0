from typing import Annotated

from pydantic import BaseModel, Field, SecretStr


class CatalogSettings(BaseModel):
    """The section `catalog`. `python -m samples.catalog` makes the two secrets."""

    password_hash: SecretStr
    secret_key: Annotated[SecretStr, Field(min_length=32)]
    connection_string: str = "sqlite+aiosqlite:///catalog.db"
    page_size: Annotated[int, Field(gt=0)] = 10
