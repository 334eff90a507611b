"""A backup's file: a tar with a manifest first, and last a digest of every name and byte."""

import io
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, BinaryIO

import msgspec
from blake3 import blake3

from consortium.errors import ConflictError, InvalidRequestError
from consortium.protocol.limits import KIB, MIB

FORMAT = 1
_MANIFEST = "consortium-backup.json"
_DIGEST = "digest"


class _Format(msgspec.Struct):
    format: int


class Manifest(_Format):
    schema: str


class ArchiveWriter:
    def __init__(self, file: BinaryIO, schema: str) -> None:
        self._file = file
        self._hash = blake3()
        self._add_bytes(_MANIFEST, msgspec.json.encode(Manifest(FORMAT, schema)))

    def add(self, name: str, source: IO[bytes], size: int) -> None:
        """The first `size` bytes. Not through `TarFile`, which keeps every header in memory."""
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, int(time.time())
        self._file.write(member.tobuf(tarfile.GNU_FORMAT))
        self._hash.update(_label(member))
        while size:
            if not (chunk := source.read(min(size, MIB))):
                raise ConflictError(f"{name} shrank while it was read. Run the backup again.")
            self._hash.update(chunk)
            self._file.write(chunk)
            size -= len(chunk)
        self._file.write(bytes(-member.size % tarfile.BLOCKSIZE))

    def finish(self) -> None:
        self._add_bytes(_DIGEST, self._hash.hexdigest().encode())
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))

    def _add_bytes(self, name: str, data: bytes) -> None:
        self.add(name, io.BytesIO(data), len(data))


def read_archive(path: Path, take: Callable[[str, Iterator[bytes]], None]) -> Manifest:
    """Give `take` each member. Only once this returns are they known to be whole."""
    digest, manifest = blake3(), None

    def chunks(member: tarfile.TarInfo, source: IO[bytes]) -> Iterator[bytes]:
        digest.update(_label(member))
        while chunk := source.read(MIB):
            digest.update(chunk)
            yield chunk

    try:
        with tarfile.open(path, "r:") as tar:
            while (member := tar.next()) and member.isreg() and not member.issparse():
                tar.members.clear()  # type: ignore[attr-defined]
                source = tar.extractfile(member)
                assert source
                content = chunks(member, source)
                if manifest is None:
                    if member.name != _MANIFEST or member.size > KIB:
                        break
                    manifest = _read_manifest(path, b"".join(content))
                elif member.name != _DIGEST:
                    take(member.name, content)
                    for _ in content:
                        pass
                elif source.read(KIB) == digest.hexdigest().encode():
                    return manifest
    except (tarfile.TarError, msgspec.DecodeError, UnicodeError):
        pass
    fault = "is cut short or damaged" if manifest else "is not a Consortium backup"
    raise InvalidRequestError(f"{path} {fault}. Nothing was restored.")


def _read_manifest(path: Path, data: bytes) -> Manifest:
    if (found := msgspec.json.decode(data, type=_Format).format) > FORMAT:
        raise ConflictError(
            f"{path} was written by a newer server (backup format {found}; this one reads up to "
            f"{FORMAT}). Upgrade Consortium."
        )
    return msgspec.json.decode(data, type=Manifest)


def _label(member: tarfile.TarInfo) -> bytes:
    return f"{member.name!a} {member.size}\n".encode()
