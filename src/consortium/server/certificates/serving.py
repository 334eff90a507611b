"""The certificates that the server's two ports show. They change under listeners that stay open."""

import logging
from collections.abc import Sequence

from consortium.errors import ConsortiumError
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.supplied import SuppliedCertificate

log = logging.getLogger("consortium.certificates")


class Serving:
    def __init__(
        self, authority: Authority, hosts: Sequence[str], supplied: SuppliedCertificate | None
    ) -> None:
        self._authority = authority
        self._hosts = hosts
        self._supplied = supplied
        self.gateway = authority.server_context(hosts, ask_client=True)
        self._own = [self.gateway]
        if supplied:
            self.api = supplied.context
        else:
            self.api = authority.server_context(hosts, ask_client=False)
            self._own.append(self.api)
        self._equip()
        self._problem = ""

    @property
    def follows_authority(self) -> bool:
        """False between a change of the CA and the renewal that it calls for."""
        return self._chain == self._authority.chain_pem

    def renew_if_due(self) -> None:
        if not (self._authority.is_fresh(self._issued_at) and self.follows_authority):
            self._equip()

    def _equip(self) -> None:
        authority = self._authority
        issued_at = min(authority.equip(context, self._hosts) for context in self._own)
        authority.publish()
        self._issued_at: float = issued_at
        self._chain: str = authority.chain_pem

    def keep_up(self) -> None:
        if self._supplied:
            self._supplied.reload_if_changed()
        try:
            self.renew_if_due()
        except ConsortiumError as error:
            if str(error) != self._problem:
                log.error("The server's certificate is not renewed yet. %s", error)
            self._problem = str(error)
        else:
            self._problem = ""
