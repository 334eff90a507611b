"""Two ends of a channel, with the test as a carrier that loses, repeats, reorders and forges."""

import asyncio
import random

import pytest

from consortium.errors import NotFoundError
from consortium.server.access.sealing import Sealer
from consortium.server.cluster.errands import ReadGrowing
from consortium.server.cluster.peer import Peer
from consortium.server.moved import MovedError


class End:
    """An errand's answer is `size` bytes. One named "slow" takes until it is cancelled."""

    bus_is_up = True

    def __init__(self, sealer, own, other):
        self.peer = Peer(self, sealer, own, 0, other)
        self.sent, self.served, self.cancelled, self.woken = [], [], [], []

    def post(self, peer, frame, *, by_bus):
        self.sent.append(frame)

    def on_wake(self, topic):
        self.woken.append(topic)

    async def serve(self, errand):
        self.served.append(errand.artifact_id)
        if errand.artifact_id == "missing":
            raise NotFoundError("No such thing.")
        if errand.artifact_id == "slow":
            try:
                await asyncio.Event().wait()
            finally:
                self.cancelled.append(errand.artifact_id)
        return bytes(errand.size)

    def ask(self, name, size=1):
        return asyncio.create_task(self.peer.ask(ReadGrowing(name, 0, size)))

    async def take(self):
        for _ in range(5):
            await asyncio.sleep(0)
        frames, self.sent = self.sent, []
        return frames

    def receive(self, frames):
        for frame in frames:
            self.peer.receive(frame)


@pytest.fixture
async def ends(tmp_path):
    ends = End(Sealer(tmp_path), "a", "b"), End(Sealer(tmp_path), "b", "a")
    yield ends
    for end in ends:
        end.peer.close()


async def exchange(a, b, carry=list):
    for sender, receiver in ((a, b), (b, a), (a, b)):
        receiver.receive(carry(await sender.take()))


async def test_an_answer_and_a_refusal_come_back(ends):
    found, missing = ends[0].ask("found", 3), ends[0].ask("missing")
    await exchange(*ends)
    assert await found == bytes(3)
    with pytest.raises(NotFoundError, match="No such thing"):
        await missing


async def test_a_lost_errand_fails_undone_even_if_it_turns_up(ends):
    a, b = ends
    asking = a.ask("lost")
    late = await a.take()
    a.peer.pulse()
    await exchange(a, b)
    with pytest.raises(MovedError):
        await asking
    b.receive(late)
    assert (await b.take(), b.served) == ([], [])


@pytest.mark.parametrize(("size", "outcome"), [(100, bytes), (100_000, MovedError)])
async def test_a_lost_answer_is_sent_again_if_it_is_small(ends, size, outcome):
    a, b = ends
    asking = a.ask("once", size)
    b.receive(await a.take())
    assert await b.take()
    a.peer.pulse()
    await exchange(a, b)
    assert isinstance(asking.exception() or asking.result(), outcome)
    assert b.served == ["once"]


async def test_an_answer_is_kept_only_until_it_has_arrived(ends):
    a, b = ends
    a.ask("found")
    await exchange(a, b)
    a.peer.pulse()
    await exchange(a, b)
    assert not b.peer._answered


async def test_an_errand_lasts_as_long_as_it_is_wanted(ends):
    a, b = ends
    asking = a.ask("slow")
    for _ in range(2):
        await exchange(a, b)
        a.peer.pulse()
    await exchange(a, b)
    assert not (asking.done() or b.cancelled)
    asking.cancel()
    await exchange(a, b)
    a.peer.pulse()
    await exchange(a, b)
    assert b.cancelled == ["slow"]


async def test_a_node_that_is_gone_fails_what_was_asked_and_loses_what_it_asked(ends):
    a, b = ends
    asking, other = a.ask("slow"), b.ask("slow")
    await exchange(a, b)
    a.peer.close()
    for each in (asking, a.ask("later")):
        with pytest.raises(MovedError):
            await each
    assert a.cancelled == ["slow"]
    other.cancel()


async def test_forged_frames_do_nothing_and_do_not_shut_out_the_true_one(ends, tmp_path):
    a, b = ends
    (tmp_path / "other").mkdir()
    others = [End(Sealer(tmp_path / "other"), "a", "b"), End(Sealer(tmp_path), "c", "b"), b]
    asked = [each.ask("forged") for each in others]
    asking = a.ask("secret")
    (frame,) = await a.take()
    assert b"secret" not in frame
    for other in others:  # Other keys, another sender's, and its own sent back.
        b.receive(await other.take())
    b.receive(frame[:at] for at in range(len(frame)))
    b.receive(frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :] for at in range(len(frame)))
    assert (await b.take(), b.served) == ([], [])
    b.receive([frame, frame])
    await exchange(a, b)
    assert (await asking, b.served) == (bytes(1), ["secret"])
    for each in asked:
        each.cancel()


async def test_the_bus_is_used_only_if_it_works_both_ways(ends):
    a, b = ends
    a.peer.pulse()
    b.receive(await a.take())
    await b.take()
    assert not (a.peer.on_bus or b.peer.on_bus)
    a.peer.pulse()
    a.peer.wake("changes")
    await exchange(a, b)
    assert (a.peer.on_bus, b.peer.on_bus, b.woken) == (True, True, ["changes"])
    assert await b.take() == []


@pytest.mark.parametrize("seed", range(10))
async def test_on_a_bad_carrier_each_errand_is_done_once_or_fails_undone(ends, seed):
    (a, b), chance, delayed = ends, random.Random(seed), []

    def carry(frames):
        delayed.extend(each for each in frames for _ in range(chance.choice([0, 1, 1, 2])))
        chance.shuffle(delayed)
        return [delayed.pop() for _ in range(chance.randint(len(delayed) // 2, len(delayed)))]

    asked = {}
    for number in range(200):
        asked[str(number)] = a.ask(str(number), number)
        await exchange(a, b, carry)
        if number % 3 == 0:
            a.peer.pulse()
    a.peer.pulse()
    await exchange(a, b)
    answered = [name for name, asking in asked.items() if not asking.exception()]
    assert 0 < len(answered) < len(asked)
    assert b.served == answered
    assert all(asked[name].result() == bytes(int(name)) for name in answered)
