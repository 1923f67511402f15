"""Random choices that are the same on every machine and in every version of Python."""

import hashlib
import random
from collections.abc import Iterable, Iterator, Sequence


class Draws:
    """A stream of choices. It uses only `Random.random`, the one method whose results Python promises to keep."""

    def __init__(self, *seed: object) -> None:
        digest = hashlib.sha256("\n".join(map(str, seed)).encode()).digest()
        self.fraction = random.Random(int.from_bytes(digest)).random

    def between(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return low + int(self.fraction() * (high - low + 1))

    def choice[T](self, among: Sequence[T]) -> T:
        return among[self.between(0, len(among) - 1)]

    def shuffled[T](self, items: Iterable[T]) -> Iterator[T]:
        """The items in a random order, which is drawn only as far as it is read. Do not give a set."""
        left = list(items)
        while left:
            at = self.between(0, len(left) - 1)
            left[at], left[-1] = left[-1], left[at]
            yield left.pop()
