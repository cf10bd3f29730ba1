"""Overlap writes that release the GIL, such as Parquet encoding, with the computation of the next item."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def write_in_background[T](write: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `write` on each item in order, in one other thread. `items` is advanced in the calling thread.

    At most three items are in memory, and no write is running when this returns or raises.
    """
    with ThreadPoolExecutor(1) as pool:
        for _ in pool.map(write, items, buffersize=1):
            pass
