"""Which kernels account for a change of rate."""

from bot.result import Explanation, Row


def explain(row: Row) -> Explanation | None:
    """Whether the two sides generated the same code."""
    if row.base.fingerprint and row.head.fingerprint:
        return Explanation(identical_code=row.base.fingerprint == row.head.fingerprint)
    return None
