"""Any mix of filters on a long table, from two indexes, since each index costs every insert.

One index is by agent. The other is by *kind*: columns with few values, such as state and
capability. A filter that leaves one of those open lists all its values instead, so the index
still applies, and SQLite reads of each kind only as many rows as can make the page.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

_FEW = 20_000
"""Counting an index's entries stops here."""


@dataclass(frozen=True)
class Search:
    table: str
    key: str
    kinds: tuple[str, ...]
    """The columns of `TABLE_by_kind`, before the key."""

    def values(self, connection: Connection) -> dict[str, set[str]]:
        """What each kind column holds, found by jumping from kind to kind."""
        table, kinds = self.table, ", ".join(self.kinds)
        order = f"ORDER BY {kinds} LIMIT 1"
        # Not one comparison of row values, for which SQLite walks through all the equal rows.
        jumps = [
            " AND ".join(
                [*(f"{n} = here.{n}" for n in self.kinds[:depth]), f"{name} > here.{name}"]
            )
            for depth, name in enumerate(self.kinds)
        ]
        first = f"SELECT rowid FROM {table} INDEXED BY {table}_by_kind"
        following = ", ".join(f"({first} WHERE {jump} {order})" for jump in reversed(jumps))
        query = f"""
            WITH RECURSIVE firsts(place) AS (
                SELECT ({first} {order})
                UNION ALL
                SELECT coalesce({following}) FROM firsts JOIN {table} here ON here.rowid = place
            )
            SELECT {", ".join(f"json_group_array(DISTINCT {name})" for name in self.kinds)}
            FROM firsts CROSS JOIN {table} ON {table}.rowid = place"""
        row = connection.exec_driver_sql(query).one()
        return {name: set(json.loads(found)) for name, found in zip(self.kinds, row, strict=True)}

    def keys(
        self,
        connection: Connection,
        kinds: Mapping[str, Collection[str]],
        agents: Collection[str] | None,
        *,
        between: tuple[Any, Any],
        limit: int,
        descending: bool = True,
    ) -> list[Any]:
        """The first keys, strictly between two, of those kinds and of those agents or any."""
        by_agent = {} if agents is None else {"agent": agents}
        index = "kind"
        if by_agent:
            of_kinds = self._count(connection, "kind", kinds, between, _FEW)
            if (
                of_kinds == _FEW
                or self._count(connection, "agent", by_agent, between, of_kinds) < of_kinds
            ):
                index = "agent"
        source, values = self._source(index, {**kinds, **by_agent}, between)
        order = f"ORDER BY {self.key} {'DESC' if descending else ''}"
        query = f"SELECT {self.key} {source} {order} LIMIT ?"
        return list(connection.exec_driver_sql(query, (*values, limit)).scalars())

    def count(
        self, connection: Connection, kinds: Mapping[str, Collection[str]], between: tuple[Any, Any]
    ) -> int:
        """How many keys of those kinds lie strictly between two."""
        source, values = self._source("kind", kinds, between)
        return int(connection.exec_driver_sql(f"SELECT count(*) {source}", values).scalar_one())

    def _count(
        self,
        connection: Connection,
        index: str,
        wanted: Mapping[str, Collection[str]],
        between: tuple[Any, Any],
        most: int,
    ) -> int:
        source, values = self._source(index, wanted, between)
        query = f"SELECT count(*) FROM (SELECT 1 {source} LIMIT ?)"
        return int(connection.exec_driver_sql(query, (*values, most)).scalar_one())

    def _source(
        self, index: str, wanted: Mapping[str, Collection[str]], between: tuple[Any, Any]
    ) -> tuple[str, tuple[Any, ...]]:
        indexed = self.kinds if index == "kind" else ("agent",)
        # A plus keeps SQLite from trying a column's values one by one against the other index.
        tests = [
            f"{'' if name in indexed else '+'}{name} IN (SELECT value FROM json_each(?))"
            for name in wanted
        ]
        where = " AND ".join([*tests, f"{self.key} > ?", f"{self.key} < ?"])
        values = (*(json.dumps(list(each)) for each in wanted.values()), *between)
        return f"FROM {self.table} INDEXED BY {self.table}_by_{index} WHERE {where}", values
