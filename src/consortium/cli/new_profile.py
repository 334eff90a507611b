"""A profile for someone else: one file that is all they need, on any machine."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

import click
from msgspec.structs import replace

from consortium.cli.tables import local_time
from consortium.errors import ConflictError
from consortium.protocol.access import NewToken
from consortium.support.addresses import is_loopback
from consortium.support.command_line import DURATION, Parsed, notice
from consortium.support.files import explained
from consortium.support.profile import Profile, parse_url
from consortium.support.toml_files import write_toml

ttl_option = click.option(
    "--ttl", type=DURATION, default="90d", show_default=True, help="How long the token is valid."
)
url_option = click.option(
    "--url",
    type=Parsed("url", parse_url),
    help="The server's address for the new profile. Default: the one in yours.",
)


async def write_profile(
    path: Path, ours: Profile, url: str | None, issue: Callable[[], Awaitable[NewToken]]
) -> NewToken:
    """The file is claimed before `issue` is called, since a token is shown only once."""
    theirs = replace(ours, ca=ours.ca and str(Path(ours.ca).absolute()), ca_pem=ours.trusted_pem())
    theirs.url = url or ours.url
    # The certificate is known to hold the name that we use, and need not hold theirs, which they
    # may also edit later.
    if len(hosts := {urlsplit(each).hostname for each in ours.urls}) == 1:
        theirs.server_name = ours.server_name or hosts.pop()
    with explained(f"write {path}"):
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            raise ConflictError(f"{path} exists already. Choose another file.") from None
    try:
        issued = await issue()
        write_toml(path, replace(theirs, token=issued.token))
    except BaseException:
        path.unlink()
        raise
    notice(f"Wrote {path} for {issued.user}, valid until {local_time(issued.expires_at)}.")
    if all(is_loopback(urlsplit(each).hostname or "") for each in theirs.urls):
        notice(
            f"It names {theirs.url}, which is this machine. For another, edit its `url`, "
            "or give --url next time."
        )
    return issued
