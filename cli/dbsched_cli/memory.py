"""For a process that reads much, and soon ends."""

import gc


def collect_seldom() -> None:
    """Looking for cycles would take a tenth of its imports, and half of a week of records."""
    gc.set_threshold(100_000)
