"""Every agent that is enrolled and not revoked, held in memory and written through."""

import asyncio
import copy
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import Row, select

from consortium.errors import NotFoundError, UnreachableError
from consortium.protocol import records
from consortium.server.access import audit
from consortium.server.fleet.names import check_labels
from consortium.server.fleet.targets import Target, unknown_agent
from consortium.server.store import schema, statements
from consortium.server.store.database import Database
from consortium.server.store.times import moment, moment_or_none
from consortium.server.store.writer import Change
from consortium.support.signals import Signal, deadline_after

CONFLICT_SHOWN_SECONDS = 600
_WAIT_PAUSE_PER_AGENT = 20e-6
_encode = msgspec.msgpack.encode

log = logging.getLogger("consortium.gateway")


class Report(msgspec.Struct):
    """What a host last said of itself."""

    instance: str = ""
    version: str = ""
    os: str = "ANY"
    is_admin: bool = False
    facts: dict[str, Any] = {}
    allowed: list[str] = []
    paused: bool = False
    launches_before: int = 0
    """The last launch from before this `instance` first connected. It is sent none up to there."""


@dataclass(eq=False, slots=True)
class Member:
    id: str
    name: str
    key_id: str
    labels: dict[str, str]
    enrolled_at: float
    last_launch: int = 0
    last_seen: float | None = None
    report: Report = field(default_factory=Report)
    online: bool = False
    was_online: bool = False
    """Whether it was linked, or had only just dropped, when the server last stopped."""
    conflict: tuple[float, str] | None = None
    issuer: str = ""
    """The CA of the certificate that it is last known to hold."""
    certified_until: float = 0
    node: str | None = None

    def record(self) -> records.Agent:
        report, conflict = self.report, self.conflict
        recent = conflict and time.time() - conflict[0] < CONFLICT_SHOWN_SECONDS
        return records.Agent(
            id=self.id,
            name=self.name,
            online=self.online,
            last_seen=moment_or_none(time.time() if self.online else self.last_seen),
            version=report.version,
            os=report.os,
            is_admin=report.is_admin,
            labels=dict(self.labels),
            facts=copy.copy(report.facts),
            allowed=list(report.allowed),
            paused=report.paused,
            enrolled_at=moment(self.enrolled_at),
            conflict=conflict[1] if conflict and recent else None,
            certified_until=moment(self.certified_until),
            node=self.node,
        )

    def insertion(self) -> Change:
        return statements.ADD_AGENT, {
            "id": self.id,
            "name": self.name,
            "key_id": self.key_id,
            "issuer": self.issuer,
            "certified_until": self.certified_until,
            "labels": _encode(self.labels),
            "enrolled_at": self.enrolled_at,
            "revoked_at": None,
            "last_launch": 0,
            "last_seen": None,
            "online": False,
            "report": _encode(self.report),
        }

    def revocation(self) -> Change:
        return statements.REVOKE_AGENT, {"where": self.id, "revoked_at": time.time()}


class Roster:
    def __init__(self, database: Database, drop_grace: float) -> None:
        self._drop_grace = drop_grace
        self.by_id: dict[str, Member] = {}
        self.by_name: dict[str, Member] = {}
        self._database = database
        self._changed = Signal()

    async def load(self) -> None:
        table = schema.agents
        for row in await self._database.rows(select(table).where(table.c.revoked_at.is_(None))):
            member = self.absorb_enrolment(row)
            self.absorb_link(member, row, None)
            member.last_launch = row.last_launch
            member.was_online = row.online or (row.last_seen or 0) > time.time() - self._drop_grace

    def absorb_enrolment(self, row: Row[Any]) -> Member:
        """What administrators say of an agent."""
        if (member := self.by_id.get(row.id)) is None:
            self.add(member := Member(row.id, row.name, row.key_id, {}, row.enrolled_at))
        member.labels = msgspec.msgpack.decode(row.labels)
        return member

    def absorb_link(self, member: Member, row: Row[Any], node: str | None) -> None:
        """What the agent's link has shown. Only a node that is still there can have one."""
        member.node, member.online = node, row.online and node is not None
        member.last_seen = row.last_seen
        member.issuer, member.certified_until = row.issuer, row.certified_until
        member.report = msgspec.msgpack.decode(row.report, type=Report)
        member.conflict = msgspec.msgpack.decode(row.conflict) if row.conflict else None
        self._changed.notify()

    def take_over(self, member: Member, row: Row[Any], node: str) -> None:
        """This node holds the agent from now on, and has no link to it yet."""
        self.absorb_link(member, row, node)
        member.last_launch = row.last_launch

    def flag(self, member: Member, conflict: str | None) -> None:
        """Say why an agent was refused. It dials every few seconds, and is logged once."""
        if conflict and member.record().conflict != conflict:
            log.warning("%s", conflict, extra={"agent": member.name})
        if conflict or member.conflict:
            member.conflict = (time.time(), conflict) if conflict else None
            row = {"where": member.id, "conflict": _encode(member.conflict)}
            self._database.writer.write(statements.FLAG_AGENT, row, replaces=member.id)

    def add(self, member: Member) -> None:
        self.by_id[member.id] = self.by_name[member.name] = member

    def remove(self, member: Member) -> None:
        if self.by_id.pop(member.id, None):
            del self.by_name[member.name]

    def get(self, name: str) -> Member:
        if member := self.by_name.get(name):
            return member
        raise unknown_agent(name, self.by_name)

    def select(self, target: str | None) -> list[Member]:
        if target is None:
            return [self.by_name[name] for name in sorted(self.by_name)]
        if member := self.by_name.get(target):
            return [member]
        return Target(target, lambda member: member.report.facts).select(self.by_name)

    def see(self, member: Member, *, online: bool) -> None:
        member.online, member.last_seen = online, time.time()
        row = {
            "where": member.id,
            "last_seen": member.last_seen,
            "online": online,
            "report": _encode(member.report),
        }
        self._database.writer.write(statements.SEE_AGENT, row, replaces=member.id)
        self._changed.notify()

    def certify(self, member: Member, issuer: str, until: float) -> None:
        if (member.issuer, member.certified_until) != (issuer, until):
            member.issuer, member.certified_until = issuer, until
            row = {"where": member.id, "issuer": issuer, "certified_until": until}
            self._database.writer.write(statements.CERTIFY_AGENT, row, replaces=member.id)

    async def label(
        self, actor: str, member: Member, labels: Mapping[str, str], remove: Sequence[str]
    ) -> None:
        before = member.labels
        after = {key: value for key, value in before.items() if key not in remove} | dict(labels)
        check_labels(after)
        # Set first, so that two changes at once build on each other.
        member.labels = after
        try:
            row = {"where": member.id, "labels": _encode(after)}
            await self._database.writer.commit(
                (statements.LABEL_AGENT, row),
                audit.entry(actor, "agent.labelled", agent=member.name, labels=after),
            )
        except Exception:
            member.labels = before
            raise
        self._changed.notify()

    async def wait_online(self, target: str, timeout: float) -> list[Member]:
        deadline = deadline_after(timeout)
        while True:
            try:
                members = self.select(target)
                offline = [member.name for member in members if not member.online]
                if not offline:
                    return members
                problem = f"Still offline: {', '.join(offline[:10])}{' ...' * (len(offline) > 10)}"
            except NotFoundError as error:
                problem = str(error)
            try:
                await self._changed.wait(deadline)
            except TimeoutError:
                raise UnreachableError(f"Gave up after {timeout:g} s. {problem}") from None
            # Each look walks the fleet, so thousands of arrivals must not cause one each.
            await asyncio.sleep(len(self.by_name) * _WAIT_PAUSE_PER_AGENT)
