"""Connections to a cluster's database. Only a server that is given one imports this."""

import os
import select
import socket
import sys
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg.adapt import Buffer, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format
from sqlalchemy import Connection, create_engine, event, exc

from consortium.errors import ConsortiumError, InvalidRequestError, UnreachableError
from consortium.server.store import locks
from consortium.server.store.driver import first_line, storable
from consortium.server.store.migrating import migrate

_POOL = 8

# Each with the variable that sets it, if libpq has one. The URL overrides them all.
_DEFAULTS = {
    "connect_timeout": ("3", "PGCONNECT_TIMEOUT"),
    "target_session_attrs": ("read-write", "PGTARGETSESSIONATTRS"),
    "tcp_user_timeout": ("5000", ""),
    "keepalives_idle": ("2", ""),
    "keepalives_interval": ("1", ""),
    "keepalives_count": ("3", ""),
}
# The server, too, must notice a node that is gone, since its transaction may hold locks.
_SESSION = """
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5;
    SET tcp_user_timeout = 10000; SET jit = off; SET extra_float_digits = 1;
    SET default_transaction_isolation = 'read committed'"""

RawConnection = psycopg.Connection[Any]
"""psycopg's own, beneath SQLAlchemy's."""


class _TextDumper(Dumper):
    """Every string passes here, to be stored or to be looked up, so the two agree."""

    def dump(self, obj: str) -> bytes:
        return (obj if obj.isprintable() else storable(obj)).encode()


class _BinaryTextDumper(_TextDumper):
    format = Format.BINARY
    oid = psycopg.postgres.types["text"].oid


class _SumLoader(Loader):
    """A sum of integers is `numeric`, which would be read as a Decimal."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class Postgres:
    def __init__(self, url: str, token: str) -> None:
        self.application = f"consortium-{token}"
        defaults = {
            name: value for name, (value, given) in _DEFAULTS.items() if given not in os.environ
        }
        ours = {"application_name": self.application, "client_encoding": "UTF8"}
        self._parameters: dict[str, Any] = defaults | _parse(url) | ours
        self._opened: WeakSet[RawConnection] = WeakSet()
        self._lock = threading.Lock()
        self._interrupted = False
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self.connect,
            pool_size=_POOL,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )
        event.listen(self.engine, "checkout", _refuse_if_dropped)
        try:
            with self.engine.begin() as connection:
                _check(connection)
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({locks.MIGRATING})")
                migrate(connection, "The database")
        except (exc.DBAPIError, ConsortiumError) as error:
            self.engine.dispose()
            if isinstance(error, ConsortiumError):
                raise
            kind = UnreachableError if self.is_lost(error) else ConsortiumError
            raise kind(f"Cannot open the PostgreSQL database: {first_line(error.orig)}.") from None

    def connect(self) -> RawConnection:
        if self._interrupted:
            raise psycopg.OperationalError("the server is stopping")
        # Reads are planned afresh: a plan that was kept from an empty table would scan a full one.
        raw = psycopg.connect(**self._parameters, autocommit=True, prepare_threshold=None)
        raw.adapters.register_dumper(str, _BinaryTextDumper)
        raw.adapters.register_dumper(str, _TextDumper)
        raw.adapters.register_loader("numeric", _SumLoader)
        with self._lock:
            self._opened.add(raw)
        raw.execute(_SESSION)
        raw.autocommit = False
        return raw

    def interrupt(self) -> None:
        """End every wait for the server, for good. A query has no other way out of silence."""
        self._interrupted = True
        with self._lock:
            opened = list(self._opened)
        for raw in opened:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(raw.fileno())) as same,
            ):
                same.shutdown(socket.SHUT_RD)

    @staticmethod
    def is_lost(error: exc.DBAPIError) -> bool:
        """Whether the fault lies with the connection, and not with what was asked."""
        connecting = error.statement is None and isinstance(error.orig, psycopg.OperationalError)
        return error.connection_invalidated or connecting


def ready(raw: RawConnection, seconds: float, *, to_write: bool = False) -> bool:
    """Wait until there is something to read. `select` would fail on a high descriptor."""
    if sys.platform == "win32":
        return any(select.select([raw], [raw] if to_write else [], [], seconds))
    poll = select.poll()
    poll.register(raw, select.POLLIN | (select.POLLOUT if to_write else 0))
    return bool(poll.poll(seconds * 1000))


def was_dropped(raw: RawConnection) -> bool:
    """A server says nothing to an idle connection but goodbye. This costs no round trip."""
    return raw.closed or ready(raw, 0)


def _refuse_if_dropped(raw: RawConnection, *_: object) -> None:
    if was_dropped(raw):
        raise exc.DisconnectionError


def _parse(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and a stray @ makes a host of half a password."""
    with suppress(psycopg.Error, UnicodeError):
        if url.startswith(("postgresql://", "postgres://")):
            given = conninfo_to_dict(url)
            if not any("@" in str(given.get(name)) for name in ("host", "port", "dbname")):
                return given
    raise InvalidRequestError(
        "The database's URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME, with only "
        "libpq's parameters after it. Percent-encode any @, / or % in the password."
    )


def _check(connection: Connection) -> None:
    encoding, durability = connection.exec_driver_sql(
        "SELECT current_setting('server_encoding'), current_setting('synchronous_commit')"
    ).one()
    if encoding != "UTF8":
        raise ConsortiumError(
            f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'."
        )
    if durability == "off":
        raise ConsortiumError(
            "The database has synchronous_commit off, so it could lose accepted tasks. Turn it on."
        )
