"""A back office in a browser: sign-in, a paged search, photo upload and a CSV export."""

from samples.catalog.startup import CatalogStartup

__all__ = ["CatalogStartup"]
