"""The binary part of a message."""

from collections.abc import AsyncIterable, AsyncIterator

from consortium.errors import ConsortiumError

Bytes = bytes | bytearray | memoryview


class PayloadError(ConsortiumError):
    """A streamed payload broke off before its end."""


class Payload:
    """Bytes in memory, or a stream of them. The sender decides which.

    `async for` and `load()` work on both. A stream can be read once, unless it is loaded.
    """

    __slots__ = ("_data", "_loaded", "_stream")

    def __init__(self, source: Bytes | AsyncIterable[bytes]) -> None:
        self._data: bytes | None = None
        self._stream: AsyncIterator[bytes] | None = None
        self._loaded: list[bytes] | None = []
        if isinstance(source, Bytes):
            self._data = bytes(source)
        elif isinstance(source, AsyncIterable):
            self._stream = aiter(source)
        else:
            raise TypeError(
                f"a payload is bytes or an async iterable of bytes, not {type(source).__name__}"
            )

    @property
    def is_streamed(self) -> bool:
        return self._data is None

    @property
    def is_spent(self) -> bool:
        """Whether `async for` has taken from the stream, so that it can never be had whole."""
        return self._data is None and self._loaded is None

    @property
    def data(self) -> bytes:
        if self._data is None:
            raise ValueError(
                "this payload is streamed: use `await payload.load()` or `async for` to read it"
            )
        return self._data

    async def load(self) -> bytes:
        """Read the whole stream into memory. Afterwards `data` works."""
        if self._stream is not None:
            if self._loaded is None:
                raise ValueError("this payload cannot be loaded: `async for` took part of it")
            # Kept on self, so that a load that timed out can be taken up again.
            async for chunk in self._stream:
                self._loaded.append(chunk)
            self._data, self._stream, self._loaded = b"".join(self._loaded), None, None
        return self.data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._stream is None:
            if self._data:
                yield self._data
            return
        loaded, self._loaded = self._loaded, None
        for chunk in loaded or ():
            yield chunk
        async for chunk in self._stream:
            yield chunk

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Payload) or self._data is None:
            return self is other
        return self._data == other._data

    def __repr__(self) -> str:
        return "Payload(streamed)" if self._data is None else f"Payload({len(self._data)} bytes)"

    def __deepcopy__(self, memo: object) -> "Payload":
        return self


PayloadSource = Bytes | AsyncIterable[bytes] | Payload | None


def as_payload(source: PayloadSource) -> Payload | None:
    return source if source is None or isinstance(source, Payload) else Payload(source)
