import random

import pytest

from consortium.errors import ProtocolError
from consortium.protocol.frames import HEADROOM, LEAST_BULK, STAND_IN, FrameBuilder, FrameDecoder
from consortium.protocol.messages import Close, FromAgent, FromServer, Piece, Refusal
from tests.protocol.decoders import SAMPLES, decode_every_way

# The headers of MessagePack's long forms, and its extensions.
TELLING_BYTES = bytes([0, 0xFF, *range(0xC0, 0xE0)])


def test_a_frame_holds_what_was_added_since_the_last():
    builder, decoder = FrameBuilder(), FrameDecoder(FromServer)
    for messages in ([Close(1), Refusal("a", "b")], [Close(2)]):
        for message in messages:
            builder.add(message)
        assert decoder.decode(builder.take()[HEADROOM:]) == messages


def test_a_frame_written_around_its_bulk_reads_like_any_other():
    builder, bulk = FrameBuilder(), random.Random(0).randbytes(LEAST_BULK)
    builder.add(Close(1))
    builder.add(Piece(1, 2, STAND_IN, True, "after it"))
    before, after = builder.take_around(bulk)
    messages = FrameDecoder(FromServer).decode(before + bulk + after)
    assert messages == [Close(1), Piece(1, 2, bulk, True, "after it")]
    assert builder.count == 0


def test_a_message_that_cannot_be_encoded_leaves_the_frame_whole():
    builder = FrameBuilder()
    builder.add(Close(1))
    with pytest.raises(UnicodeEncodeError):
        builder.add(Refusal("code", "\udcff"))
    assert FrameDecoder(FromServer).decode(builder.take()[HEADROOM:]) == [Close(1)]


@pytest.mark.parametrize(
    "frame",
    [b"", b"\xc1", b"\x91\x92\x08\x01", b"\xdd\xff\xff\xff\xff", b"\x90extra"],
    ids=["empty", "reserved", "the other side's", "a length with nothing behind it", "trailing"],
)
def test_a_malformed_frame_is_refused(frame):
    with pytest.raises(ProtocolError, match="malformed"):
        FrameDecoder(FromAgent).decode(frame)


def test_every_sample_is_valid():
    assert all(decode_every_way(sample) for sample in SAMPLES)


def test_mutated_frames_are_decoded_or_refused():
    chance, taken, rounds = random.Random(0), 0, 30_000
    for _ in range(rounds):
        frame = bytearray(chance.choice(SAMPLES))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(frame) + 1)
            byte = bytes([chance.choice([chance.randrange(256), chance.choice(TELLING_BYTES)])])
            graft = chance.choice(SAMPLES)[chance.randrange(8) :]
            frame[at : at + chance.choice([0, 1, 1, 1, 4])] = chance.choice([byte] * 8 + [graft])
        taken += bool(decode_every_way(bytes(frame)))
    assert rounds / 100 < taken < rounds / 2
