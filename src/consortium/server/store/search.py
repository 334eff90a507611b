"""Any mix of filters on a long table, from two indexes, since each index costs every insert.

One index is by agent. The other is by *kind*: columns with few values, such as state and
capability. A filter that leaves one of those open lists all its values instead, so the index
still applies, and the database reads of each kind only as many rows as can make the page.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from consortium.server.store.driver import storable
from consortium.server.store.portable import on_postgres

_FEW = 20_000
"""Counting an index's entries stops here."""
_GLANCE = 20
"""PostgreSQL first looks for a page among this many pages' worth of the nearest rows."""

Wanted = Mapping[str, Collection[str]]
Between = tuple[Any, Any]


@dataclass(frozen=True)
class Search:
    table: str
    key: str
    kinds: tuple[str, ...]
    """The columns of `TABLE_by_kind`, before the key."""

    def values(self, connection: Connection) -> dict[str, set[str]]:
        """What each kind column holds, found by jumping from kind to kind."""
        return dict(zip(self.kinds, map(set, self._on(connection).values()), strict=True))

    def keys(
        self,
        connection: Connection,
        kinds: Wanted,
        agents: Collection[str] | None,
        *,
        between: Between,
        limit: int,
        descending: bool = True,
    ) -> list[Any]:
        """The first keys, strictly between two, of those kinds and of those agents or any."""
        queries = self._on(connection)
        # SQLite would read a name only up to a NUL, and find another agent's rows.
        by_agent = {} if agents is None else {"agent": list(map(storable, agents))}
        wanted, way, index = {**kinds, **by_agent}, "DESC" if descending else "ASC", "kind"
        if isinstance(queries, _Postgres):
            if len(found := queries.glance(wanted, between, limit, way)) == limit:
                return found
            # It guesses that a kind has few rows, and would fetch them all to sort them.
            connection.exec_driver_sql("SET LOCAL enable_bitmapscan = off")
        if by_agent:
            of_kinds = queries.count("kind", kinds, between, _FEW)
            if of_kinds == _FEW or queries.count("agent", by_agent, between, of_kinds) < of_kinds:
                index = "agent"
        return queries.keys(index, wanted, between, limit, way)

    def count(self, connection: Connection, kinds: Wanted, between: Between) -> int:
        """How many keys of those kinds lie strictly between two."""
        return self._on(connection).count("kind", kinds, between, None)

    def _on(self, connection: Connection) -> "_Sqlite | _Postgres":
        return (_Postgres if on_postgres(connection) else _Sqlite)(self, connection)


class _Queries:
    def __init__(self, search: Search, connection: Connection) -> None:
        self._table, self._key, self._kinds = search.table, search.key, search.kinds
        self._run = connection.exec_driver_sql

    def _indexed(self, index: str) -> tuple[str, ...]:
        return self._kinds if index == "kind" else ("agent",)


class _Sqlite(_Queries):
    def values(self) -> list[list[str]]:
        table, kinds = self._table, self._kinds
        order = f"ORDER BY {', '.join(kinds)} LIMIT 1"
        # Not one comparison of row values, for which SQLite walks through all the equal rows.
        jumps = [
            " AND ".join([*(f"{n} = here.{n}" for n in kinds[:depth]), f"{name} > here.{name}"])
            for depth, name in enumerate(kinds)
        ]
        first = f"SELECT rowid FROM {table} INDEXED BY {table}_by_kind"
        following = ", ".join(f"({first} WHERE {jump} {order})" for jump in reversed(jumps))
        query = f"""
            WITH RECURSIVE firsts(place) AS (
                SELECT ({first} {order})
                UNION ALL
                SELECT coalesce({following}) FROM firsts JOIN {table} here ON here.rowid = place
            )
            SELECT {", ".join(f"json_group_array(DISTINCT {name})" for name in kinds)}
            FROM firsts CROSS JOIN {table} ON {table}.rowid = place"""
        return [json.loads(found) for found in self._run(query).one()]

    def keys(self, index: str, wanted: Wanted, between: Between, limit: int, way: str) -> list[Any]:
        source, values = self._source(index, wanted, between)
        query = f"SELECT {self._key} {source} ORDER BY {self._key} {way} LIMIT ?"
        return list(self._run(query, (*values, limit)).scalars())

    def count(self, index: str, wanted: Wanted, between: Between, most: int | None) -> int:
        source, values = self._source(index, wanted, between)
        if most is not None:
            source, values = f"FROM (SELECT 1 {source} LIMIT ?)", (*values, most)
        return int(self._run(f"SELECT count(*) {source}", values).scalar_one())

    def _source(self, index: str, wanted: Wanted, between: Between) -> tuple[str, tuple[Any, ...]]:
        indexed = self._indexed(index)
        # A plus keeps SQLite from trying a column's values one by one against the other index.
        tests = [
            f"{'' if name in indexed else '+'}{name} IN (SELECT value FROM json_each(?))"
            for name in wanted
        ]
        where = " AND ".join([*tests, f"{self._key} > ?", f"{self._key} < ?"])
        values = (*(json.dumps(list(each)) for each in wanted.values()), *between)
        return f"FROM {self._table} INDEXED BY {self._table}_by_{index} WHERE {where}", values


class _Postgres(_Queries):
    """It cannot be told which index to use, so each query asks for an order that only one has."""

    def values(self) -> list[list[str]]:
        lists = ", ".join(f"array_agg(DISTINCT {name})" for name in self._kinds)
        return [found or [] for found in self._run(f"SELECT {lists} FROM {self._all_kinds}").one()]

    def glance(self, wanted: Wanted, between: Between, limit: int, way: str) -> list[Any]:
        """Far cheaper than a page from every kind, and enough unless matches are rare."""
        key, order = self._key, f"ORDER BY {self._key} {way} LIMIT"
        nearest = f"""SELECT {key}, {", ".join(wanted)} FROM {self._table} WHERE {self._bounds}
                      {order} {_GLANCE * limit:d}"""
        query = f"SELECT {key} FROM ({nearest}) nearest WHERE {_any(wanted)} {order} %(limit)s"
        return list(self._run(query, self._values(wanted, between, limit)).scalars())

    def keys(self, index: str, wanted: Wanted, between: Between, limit: int, way: str) -> list[Any]:
        source = self._source(index, wanted, way)
        query = f"SELECT {self._key} {source} ORDER BY {self._key} {way} LIMIT %(limit)s"
        return list(self._run(query, self._values(wanted, between, limit)).scalars())

    def count(self, index: str, wanted: Wanted, between: Between, most: int | None) -> int:
        source = f"FROM {self._table} WHERE {self._bounds} AND {_any(wanted)}"
        if most is not None:
            source = f"FROM (SELECT {self._source(index, wanted, 'DESC')} LIMIT %(limit)s) few"
        values = self._values(wanted, between, most)
        return int(self._run(f"SELECT count(*) {source}", values).scalar_one())

    @property
    def _bounds(self) -> str:
        return f"{self._key} > %(low)s AND {self._key} < %(high)s"

    @property
    def _all_kinds(self) -> str:
        columns = ", ".join(self._kinds)
        here = ", ".join(f"here.{name}" for name in self._kinds)
        first, order = f"SELECT {columns} FROM {self._table}", f"ORDER BY {columns} LIMIT 1"
        return f"""(
            WITH RECURSIVE kinds AS (
                ({first} {order})
                UNION ALL
                SELECT next.* FROM kinds here,
                LATERAL ({first} WHERE ({columns}) > ({here}) {order}) next
            ) SELECT * FROM kinds) one"""

    def _source(self, index: str, wanted: Wanted, way: str) -> str:
        """A page from each kind, or from each agent."""
        *leading, last = indexed = self._indexed(index)
        each = self._all_kinds if index == "kind" else "unnest(%(agent)b::text[]) one(agent)"
        # Given an equality, the planner would drop `last` from the order and try the key's index.
        tests = [f"{n} = one.{n}" for n in leading] + [f"{last} BETWEEN one.{last} AND one.{last}"]
        tests += [self._bounds, _any([name for name in wanted if name not in indexed], " || ''")]
        return f"""FROM {each}, LATERAL (
                SELECT {self._key} FROM {self._table} WHERE {" AND ".join(tests)}
                ORDER BY {last} {way}, {self._key} {way} LIMIT %(limit)s
            ) page WHERE {_any(indexed if index == "kind" else [])}"""

    def _values(self, wanted: Wanted, between: Between, limit: int | None) -> dict[str, Any]:
        lists = {name: list(each) for name, each in wanted.items()}
        return {**lists, "low": between[0], "high": between[1], "limit": limit}


def _any(names: Collection[str], suffix: str = "") -> str:
    return " AND ".join(f"{name}{suffix} = ANY(%({name})b::text[])" for name in names) or "true"
