"""The profile that a server leaves in its data folder, for whoever can read that."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from consortium.errors import ConsortiumError
from consortium.server.certificates.supplied import SuppliedCertificate
from consortium.support.profile import Profile
from consortium.support.toml_files import write_toml


@dataclass
class AdminProfile:
    path: Path
    url: str
    ca_path: Path
    supplied: SuppliedCertificate | None = None
    token: str = ""

    def kept_token(self) -> str | None:
        """The one that an earlier start wrote."""
        with suppress(ConsortiumError):
            return Profile.load(self.path).token
        return None

    def write(self) -> None:
        profile = Profile(self.url, str(self.ca_path), self.token)
        if supplied := self.supplied:
            profile.ca, profile.server_name = str(supplied.pin_path), supplied.server_name
        write_toml(self.path, profile)
