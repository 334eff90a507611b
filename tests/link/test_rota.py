import asyncio

import pytest

from consortium.errors import AuthenticationError, UnreachableError
from consortium.link.rota import NoAnswerError, Rota


class Nodes:
    """Each behaves as it is named."""

    def __init__(self):
        self.dialled, self.open, self.released = [], set(), asyncio.Event()

    async def dial(self, address):
        self.dialled.append(address)
        if address == "down":
            raise UnreachableError("refused")
        if address == "strict":
            raise AuthenticationError("Who are you?")
        if address == "releasing":
            self.released.set()
        if address in ("frozen", "slow"):
            await (self.released if address == "slow" else asyncio.Event()).wait()
        self.open.add(address)
        return address


async def test_a_failure_moves_on_at_once_and_goes_last():
    rota, nodes = Rota(["down", "up", "spare"], head_start=3600), Nodes()
    assert await rota.first_to_answer(nodes.dial) == ("up", "up")
    assert (nodes.dialled, rota.order) == (["down", "up"], ["up", "spare", "down"])


async def test_one_that_hangs_is_overtaken_and_goes_last():
    rota = Rota(["frozen", "up", "spare"], head_start=0.01)
    assert await rota.first_to_answer(Nodes().dial) == ("up", "up")
    assert rota.order == ["up", "spare", "frozen"]


async def test_of_two_that_answer_together_one_is_hung_up():
    rota, nodes = Rota(["slow", "releasing"], head_start=0.01), Nodes()
    winner, _ = await rota.first_to_answer(nodes.dial, nodes.open.remove)
    await asyncio.sleep(0)
    assert nodes.open == {winner}


async def test_when_all_fail_each_was_dialled_once_and_is_named():
    nodes = Nodes()
    with pytest.raises(NoAnswerError, match=r"at down: refused\. .* at strict") as caught:
        await Rota(["down", "strict"], head_start=3600).first_to_answer(nodes.dial, rounds=3)
    assert nodes.dialled == ["down", "strict"]
    assert isinstance(caught.value.refusal(), AuthenticationError)


def test_hosts_spread_over_every_order():
    assert len({tuple(Rota.shuffled("abc", head_start=1).order) for _ in range(500)}) == 6


async def test_a_last_resort_is_dialled_once_the_others_have_failed():
    rota, nodes = Rota(["down", "up"], head_start=3600), Nodes()
    assert await rota.first_to_answer(nodes.dial, last_resorts={"up"}) == ("up", "up")
