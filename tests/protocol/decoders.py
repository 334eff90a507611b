"""Every decoder of a peer's bytes, with valid samples: for the mutation test and the fuzzer."""

from contextlib import suppress
from typing import get_args

import msgspec

from consortium.errors import InvalidRequestError, ProtocolError
from consortium.protocol import calls, messages, records
from consortium.protocol.data import DataError, decode_data, encode_data
from consortium.protocol.frames import FrameDecoder
from consortium.server.api.client_socket import decode_call

_pack = msgspec.msgpack.encode
_DATA = {"text": "é", "list": [1, -2, 2**63, 0.5, None, True], "nested": {"bytes": b"\xff"}}
_FLOW = messages.Flow(1, 2, 1, 1000, 2000)
_STATUS = messages.Status(["ping"], True)
_MESSAGES = [
    messages.Message(1, 1, True, "text", _pack(_DATA), b"payload", messages.Form.WHOLE),
    messages.Piece(1, 2, b"piece", True, "error"),
    messages.End(1, 3, messages.Ending.FINISHED, "text"),
    _FLOW,
    _STATUS,
    messages.Hello("i", 1, [messages.OpenTask("t", _FLOW, 0)], _STATUS, "1", "LINUX", False, b""),
    messages.Launch(1, "id", "ping", _pack(_DATA), b"", None, 1.5, "admin", ["secret"]),
    messages.Cancel(1, messages.Ending.CANCELLED),
    messages.Close(1),
    messages.Refusal("code", "reason"),
    messages.Enrol("secret", "name", "request"),
    messages.Enrolled("id", "name", "certificate", "ca"),
]
_CALLS = [
    calls.Submit("web*", "exec", _DATA, ["a=b"], 1.0, key="key"),
    calls.WatchTask("id", records.Cursor(1, 2, 3, records.Progress(50.0, "half", _DATA))),
    calls.SendInput("id", 0, [calls.InputMessage(_pack(_DATA), b"input")]),
    calls.AppendArtifact("id", 0, b"bytes"),
    calls.LabelAgent("name", {"role": "web"}, ["old"]),
]
SAMPLES = [
    _pack(_DATA),
    *(_pack([message]) for message in _MESSAGES),
    *(_pack([calls.Request(1, msgspec.Raw(_pack(call)))]) for call in _CALLS),
]
_DECODERS = [
    FrameDecoder(kinds)
    for kinds in (
        messages.FromAgent,
        messages.FromServer,
        messages.Enrol,
        messages.EnrolmentReply,
        calls.Request,
    )
]


def decode_every_way(raw):
    """Returns how many decoders took it. Any exception that gets out is a fault."""
    taken = _decode_data(raw)
    for decoder in _DECODERS:
        with suppress(ProtocolError, InvalidRequestError):
            for message in decoder.decode(raw):
                _use(message)
            taken += 1
    return taken


def _use(message):
    if isinstance(message, calls.Request):
        message = decode_call(message.call)
    if isinstance(message, calls.Submit):
        decode_data(encode_data(message.arguments))
    if isinstance(message, get_args(messages.Item)):
        assert message.cost >= 0
    for name in ("data", "arguments", "facts"):
        if isinstance(inner := getattr(message, name, None), bytes):
            _decode_data(inner)


def _decode_data(raw):
    try:
        data = decode_data(raw)
    except DataError:
        return False
    # What is taken must be fit to store, and to serve as JSON.
    assert decode_data(encode_data(data)) == data
    msgspec.json.encode(data)
    return True
