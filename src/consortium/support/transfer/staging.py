"""The private folder in which a copy is put together, and those that killed copies left."""

import os
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from consortium.support.system.open_folder import Folder

MAX_SEARCHED = 10_000
"""Entries of a folder that are looked at for leftovers."""
_SUFFIX = ".part"


@contextmanager
def staging_folder(home: Folder) -> Iterator[Folder]:
    # On a network disk, one machine cannot see that another holds a folder.
    prefix = f".consortium-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
    for entry in islice(home.entries() if home.is_readable else (), MAX_SEARCHED):
        if entry.name.startswith(prefix) and entry.name.endswith(_SUFFIX):
            _remove_if_abandoned(home, entry.name)
    name = prefix + os.urandom(6).hex() + _SUFFIX
    home.create_folder(name)
    try:
        with home.enter(name) as stage:
            stage.claim(wait=True)
            yield stage
    finally:
        home.remove_tree(name)


def _remove_if_abandoned(home: Folder, name: str) -> None:
    with suppress(OSError), home.enter(name) as stage:
        # An empty one may be so new that its maker has yet to claim it.
        if stage.claim(wait=False) and any(stage.entries()):
            home.remove_tree(name)
