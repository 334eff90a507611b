"""What a lone server keeps in files, and a cluster must agree on: the CA and the admin's token.

Both are stored sealed, under the key that every node's `keys` folder has a copy of.
"""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, insert, select

from consortium.errors import ConflictError, ConsortiumError
from consortium.server.access.sealing import Sealer
from consortium.server.certificates.authority import Authority
from consortium.server.store import statements
from consortium.server.store.schema import agents, shared
from consortium.server.store.writer import Change

CA, ADMIN_TOKEN, DIRECTORY = "ca", "admin-token", "directory"


class Common:
    def __init__(self, authority: Authority, sealer: Sealer) -> None:
        self.admin_token: str | None = None
        self.on_change: Callable[[], None] | None = None
        self._authority = authority
        self._sealer = sealer
        self._versions: dict[str, int] = {}

    def admit(self, connection: Connection) -> None:
        """Refuse a node with other keys. The first node's become the cluster's."""
        strange = ConflictError(
            f"{self._authority.ca_path.parent} does not hold the keys of the cluster in that "
            "database. Replace it with a copy of another node's keys folder."
        )
        if sealed := connection.scalar(select(shared.c.value).where(shared.c.name == CA)):
            try:
                self._sealer.open(CA, sealed)
            except ConsortiumError:
                raise strange from None
            return
        issuers = set(connection.scalars(select(agents.c.issuer).distinct()))
        if issuers and issuers.isdisjoint(self._authority.issuers):
            raise strange
        _, row = self.saving(CA, self._authority.whole)
        connection.execute(insert(shared).values(**row, version=1))

    def saving(self, name: str, value: bytes) -> Change:
        return statements.SAVE_SHARED, {"name": name, "value": self._sealer.seal(name, value)}

    def absorb(self, rows: Sequence[Row[Any]]) -> None:
        news = [row for row in rows if row.value and row.version != self._versions.get(row.name)]
        for row in news:
            value = self._sealer.open(row.name, row.value)
            if row.name == ADMIN_TOKEN:
                self.admin_token = value.decode()
            elif row.name == CA and value != self._authority.whole:
                self._authority.install(value)
            self._versions[row.name] = row.version
        if news and self.on_change:
            self.on_change()
