"""The `format_version` that any stored format may state."""

from msgspec import Struct

from mmsgg.errors import InputError

RECORDS_VERSION = 1


def check_version(version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"it has format version {version}, and this mmsgg reads up to {newest}; upgrade mmsgg"
        )


class Versioned(Struct, kw_only=True):
    """An annotation file or a line of predictions. One of a later version does not decode."""

    format_version: int = 1

    def __post_init__(self) -> None:
        check_version(self.format_version, RECORDS_VERSION)
