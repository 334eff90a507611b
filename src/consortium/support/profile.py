"""A client profile: where the server is, how to recognise it, and a token."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import msgspec

from consortium.errors import InvalidRequestError, NotFoundError
from consortium.support.files import explained
from consortium.support.folders import default_server_folder
from consortium.support.toml_files import read_toml

PROFILE_VARIABLE = "CONSORTIUM_PROFILE"
ADMIN_PROFILE = "admin.toml"


class Profile(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    """The API's address; for several nodes, theirs with commas between."""
    ca: str | None = None
    """The path of the CA's certificate. In a file, a relative one starts at the file's folder.

    Without one, the system's trust store is used.
    """
    token: str = ""
    server_name: str | None = None
    """The name that the server's certificate must hold, if that is not the host in `url`."""
    ca_pem: str | None = None
    """The certificate itself, in a profile that is to travel. It takes the place of `ca`."""

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """From `path`, else from $CONSORTIUM_PROFILE, else the local server's own profile."""
        chosen = path or os.environ.get(PROFILE_VARIABLE)
        file = Path(chosen).expanduser() if chosen else default_server_folder() / ADMIN_PROFILE
        if not chosen and not file.exists():
            raise NotFoundError(
                f"No profile at {file}. Start a server with `consortium up`, "
                f"or name a profile with --profile or {PROFILE_VARIABLE}."
            )
        if file.is_dir():
            raise InvalidRequestError(
                f"{file} is a folder. A profile is a file, such as {file / ADMIN_PROFILE}."
            )
        profile = read_toml(file, cls)
        if profile.ca is not None:
            profile.ca = str(file.parent / Path(profile.ca).expanduser())
        profile.token = profile.token.strip()
        if not profile.token:
            raise InvalidRequestError(f"{file}: the key 'token' is missing or empty.")
        try:
            profile.url = parse_url(profile.url)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{file}: {error}") from None
        if not (profile.token.isascii() and profile.token.isprintable()):
            raise InvalidRequestError(f"{file}: token holds characters that no token has.")
        return profile

    @property
    def urls(self) -> list[str]:
        return [each.strip().rstrip("/") for each in self.url.split(",")]

    def trusted_pem(self) -> str | None:
        if self.ca_pem is not None or self.ca is None:
            return self.ca_pem
        with explained(f"read the CA file {self.ca}"):
            return Path(self.ca).read_text(encoding="utf-8-sig", errors="replace")

    def __repr__(self) -> str:
        return f"Profile(url={self.url!r}, ca={self.ca!r})"


def parse_url(text: str) -> str:
    return ",".join(map(_parse_one_url, text.split(",")))


def _parse_one_url(text: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(text.strip())
        if parts.scheme == "https" and parts.hostname and parts.port != 0:
            return parts.geturl().rstrip("/")
    raise InvalidRequestError("url must be like https://HOST:PORT, or several with commas between.")
