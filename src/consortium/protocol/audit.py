"""The audit log's lines, and the chain of hashes that holds them together.

A line is one JSON object. It opens with its number and the hash of the line before, and closes
with its own hash: the SHA-256 of all that stands before `,"hash"`.
"""

import hashlib
import re
from typing import NamedTuple

import msgspec

from consortium.errors import ConsortiumError, InvalidRequestError

GENESIS = "0" * 64
PRUNED = "audit.pruned"
_HASH_KEY = ',"hash":"'
_TAIL = len(_HASH_KEY) + len(GENESIS) + len('"}')


class AuditError(ConsortiumError):
    """The log is not as it was written."""


class Head(NamedTuple):
    """The number and hash of a line, which vouch for that line and all before it."""

    seq: int
    hash: str

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> "Head":
        seq, _, digest = text.strip().lower().partition(":")
        if not (seq.isascii() and seq.isdigit() and len(seq) < 19 and len(digest) == len(GENESIS)):
            raise InvalidRequestError("A head is NUMBER:HASH, as `audit verify` prints it.")
        return cls(int(seq), digest)


class _Chained(msgspec.Struct):
    seq: int
    previous: str
    hash: str
    action: str
    through: int = 0


_decode = msgspec.json.Decoder(_Chained).decode


def chain(head: Head, record: str) -> tuple[Head, str]:
    """The line that follows `head` with the JSON object `record`, and the new head."""
    seq = head.seq + 1
    body = f'{{"seq":{seq},"previous":"{head.hash}",{record[1:-1]}'
    digest = hashlib.sha256(body.encode()).hexdigest()
    return Head(seq, digest), f'{body}{_HASH_KEY}{digest}"}}'


def stated_hash(line: str) -> str:
    return line[-len(GENESIS) - 2 : -2]


def number_of(line: str, after: int) -> int:
    """Of a page's last line. A reader that went on from a lower one would never finish."""
    if (found := re.match(r'\{"seq":(\d{1,18}),', line)) and int(found[1]) > after:
        return int(found[1])
    raise AuditError(f"The records after number {after} are out of order or damaged.")


class Verifier:
    """Feed it a whole log, in order. It trusts nothing but `kept`, a head from an earlier day."""

    def __init__(self, kept: Head | None = None) -> None:
        self.count = 0
        self._kept = kept
        self._head: Head | None = None
        self._first = self._pruned_through = 0

    def feed(self, line: str) -> None:
        head = self._head
        place = f"The record after number {head.seq}" if head else "The first record"
        try:
            record = _decode(line)
        except (msgspec.DecodeError, RecursionError):
            raise AuditError(f"{place} is not an audit record.") from None
        digest = hashlib.sha256(line[:-_TAIL].encode()).hexdigest()
        if line[-_TAIL:] != f'{_HASH_KEY}{digest}"}}':
            raise AuditError(f"{place} was changed: its hash does not match its text.")
        if head is None:
            self._first = record.seq
            head = Head(record.seq - 1, GENESIS if record.seq == 1 else record.previous)
            self._compare(head)
        if record.seq != head.seq + 1:
            raise AuditError(f"{place} is number {record.seq}: records were removed or reordered.")
        if record.previous != head.hash:
            raise AuditError(f"Record {record.seq} does not follow from the one before it.")
        if record.action == PRUNED:
            self._pruned_through = record.through
        self._head = Head(record.seq, digest)
        self._compare(self._head)
        self.count += 1

    def finish(self) -> Head:
        head, kept = self._head, self._kept
        if head is None:
            raise AuditError("The log is empty, which a server's log never is.")
        if self._first > self._pruned_through + 1:
            raise AuditError(f"Records before number {self._first} were removed.")
        if kept and kept.seq > head.seq:
            raise AuditError(f"The log was cut: it ends at {head.seq}, but reached {kept.seq}.")
        if kept and kept.seq < self._first - 1:
            raise AuditError(f"Record {kept.seq} has been pruned, so that head proves nothing.")
        return head

    def _compare(self, head: Head) -> None:
        if self._kept and self._kept.seq == head.seq and self._kept != head:
            raise AuditError(f"The log was rewritten at or before record {head.seq}.")
