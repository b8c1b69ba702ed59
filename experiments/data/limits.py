"""How much the readers take on. Each limit is checked before the memory is asked for."""

from ...support.errors import InputError

MAX_BYTES = 4 * 2**30  # one array, all decoded images, or everything in an archive
MAX_FILES = 1_000_000
MAX_IMAGE_PIXELS = 80_000_000
MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_CELLS = 64_000_000
MAX_CLASSES = 10_000
MAX_CATEGORIES = 100  # distinct values in a text column that becomes features


def check_bytes(size: int, what: str, cure: str = "use fewer or smaller examples") -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} would take {size / 2**30:,.1f} GiB, and the limit is {MAX_BYTES / 2**30:g}: {cure}")
