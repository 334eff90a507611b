"""Several addresses of one server: the order to try them in, and a dial that waits for none."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from consortium.errors import ConsortiumError, UnreachableError
from consortium.support.futures import abandon

T = TypeVar("T")


class NoAnswerError(UnreachableError):
    """Every address failed. `problems` says how."""

    def __init__(self, problems: dict[str, ConsortiumError]) -> None:
        lines = (
            f"Cannot reach the server at {at}: {str(error).rstrip('.')}."
            for at, error in problems.items()
        )
        super().__init__(" ".join(lines))
        self.problems = problems

    def refusal(self) -> ConsortiumError | None:
        """What a server that did answer held against the caller."""
        errors = self.problems.values()
        return next((each for each in errors if not isinstance(each, UnreachableError)), None)


class Rota:
    def __init__(self, addresses: Iterable[str], *, head_start: float) -> None:
        """A dial has about `head_start` seconds to itself before the next one joins it."""
        self.order = list(addresses)
        self._head_start = head_start

    @classmethod
    def shuffled(cls, addresses: Iterable[str], *, head_start: float) -> "Rota":
        """Each host has an order of its own, so those of one node spread over all the others."""
        rota = cls(addresses, head_start=head_start)
        random.shuffle(rota.order)
        return rota

    def put_last(self, address: str) -> None:
        self.order.sort(key=lambda each: each == address)

    async def first_to_answer(
        self,
        dial: Callable[[str], Awaitable[T]],
        hang_up: Callable[[T], object] = lambda _: None,
        *,
        rounds: int = 1,
        last_resorts: Collection[str] = (),
    ) -> tuple[str, T]:
        """Dial in order, the next at once when one fails. Those that do not answer go last.

        A slow dial is not given up, since it may hold a place in a busy server's queue.
        `hang_up` gets what a loser made. Further `rounds` repeat only dials that hang.
        `last_resorts` wait until the other dials have failed: a node that turns callers away
        answers quickly, and would win every race against one that is busy taking them.
        """
        waiting, problems = self.order * rounds, {}
        dials: dict[asyncio.Future[T], str] = {}
        try:
            while waiting or dials:
                hopeful = any(each not in last_resorts for each in dials.values())
                if due := [each for each in waiting if not (hopeful and each in last_resorts)]:
                    waiting.remove(address := due[0])
                    dials[asyncio.ensure_future(dial(address))] = address
                patience = self._head_start * random.uniform(0.75, 1.25) if waiting else None
                await asyncio.wait(dials, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
                for done in [each for each in dials if each.done()]:
                    address = dials.pop(done)
                    try:
                        result = done.result()
                    except ConsortiumError as error:
                        problems[address] = error
                        waiting = [each for each in waiting if each != address]
                        self.put_last(address)
                    else:
                        self.order.sort(key=lambda each: each in dials.values())
                        self.order.sort(key=lambda each: each != address)
                        return address, result
        finally:
            for loser in dials:
                if loser.done() and not loser.cancelled() and not loser.exception():
                    hang_up(loser.result())
            abandon(*dials)
        raise NoAnswerError(problems)
