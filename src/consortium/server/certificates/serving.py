"""The certificates that the server's two ports show. They change under listeners that stay open."""

import logging
import time
from collections.abc import Sequence

from consortium.errors import ConsortiumError
from consortium.server.access.authority import Authority
from consortium.server.certificates.supplied import SuppliedCertificate
from consortium.server.settings import RENEWAL_SHARE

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
        self._issued_at, self._chain = time.time(), authority.chain_pem
        self._problem = ""

    @property
    def follows_authority(self) -> bool:
        """False between a change of the CA and the renewal that it calls for."""
        return self._chain == self._authority.chain_pem

    def renew_if_due(self) -> None:
        authority, now = self._authority, time.time()
        # An age below zero means that the clock was set back.
        fresh = 0 <= now - self._issued_at < authority.lifetimes.server_lifetime * RENEWAL_SHARE
        if fresh and self.follows_authority:
            return
        for context in self._own:
            authority.equip(context, self._hosts)
        authority.publish()
        self._issued_at, self._chain = now, authority.chain_pem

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
