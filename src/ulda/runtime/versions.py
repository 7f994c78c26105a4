"""The versions of ulda and of the installed libraries."""

from importlib import metadata

VERSION = "0.6.0"
"""The build backend reads this, so a source tree on PYTHONPATH needs no package metadata."""


def get_version(distribution_name: str) -> str:
    return VERSION if distribution_name == "ulda" else metadata.version(distribution_name)
