"""What servers and their services use up while some work is done."""

from contextlib import suppress

import psutil

STATEMENTS = "SQL statements"
COMMITS = "commits that write"
WAL = "WAL, bytes"
POSTGRES_SETTINGS = {"shared_preload_libraries": "pg_stat_statements"}
_COUNTERS = """
    SELECT (SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'),
           pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
           pg_current_wal_insert_lsn() - '0/0'
"""


def cpu_milliseconds(program):
    """With that of its children, living or ended."""
    seconds = 0
    if program.running:
        parent = psutil.Process(program.pid)
        for process in (parent, *parent.children()):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
    return seconds * 1000


def resident_kibibytes(program):
    return psutil.Process(program.pid).memory_info().rss / 1024


class Meter:
    """`groups` has the programs whose CPU time is added up, by title."""

    def __init__(self, groups, connection=None):
        self._groups = groups
        self._connection = connection

    def read(self):
        totals = {
            f"CPU of {title}, ms": sum(map(cpu_milliseconds, programs))
            for title, programs in self._groups.items()
        }
        if self._connection:
            counts = map(float, self._connection.execute(_COUNTERS).fetchone())
            totals |= zip((STATEMENTS, COMMITS, WAL), counts, strict=True)
        return totals

    def since(self, before, divisor):
        return {name: (total - before[name]) / divisor for name, total in self.read().items()}


def watch_database(cleanup, postgres):
    """A connection for a `Meter`, kept open so that signing in is not counted."""
    import psycopg

    connection = cleanup.enter_context(psycopg.connect(postgres.url(), autocommit=True))
    connection.execute("CREATE EXTENSION pg_stat_statements")
    return connection
