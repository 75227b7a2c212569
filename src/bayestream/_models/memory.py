"""The limit on the memory that a model's states may take."""

from bayestream._core.errors import DataError

MAX_BYTES = 8 * 2**30


def check_bytes(size: int, what: str, column: str | None = None, advice: str = "") -> None:
    if size > MAX_BYTES:
        cause = (
            f"{what} would take {size / 2**30:,.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB."
        )
        raise DataError(f"{cause} {advice}".strip(), column)
