"""The far end of a transfer's digest."""

from collections.abc import Iterator

from blake3 import blake3

from consortium.errors import ConsortiumError

Item = bytes | str
"""A chunk; or, last of all, the BLAKE3 digest that the sender computed."""


class Verified:
    """A transfer's chunks. Their iterator ends well only if they are what was sent."""

    def __init__(self, items: Iterator[Item]) -> None:
        self.size = 0
        self.digest = ""
        self._items = items

    def __iter__(self) -> Iterator[bytes]:
        digest = blake3()
        for item in self._items:
            if isinstance(item, str):
                self.digest = item
                break
            digest.update(item)
            self.size += len(item)
            yield item
        if not self.digest:
            raise ConsortiumError("It is incomplete: its writer broke off.")
        if self.digest != digest.hexdigest():
            raise ConsortiumError("What arrived differs from what was sent. Try again.")
