"""The owner's changes to the policy's `allow` list. Nothing that serves the server imports this."""

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from consortium.agent.policy import POLICY_FILE, check_names
from consortium.agent.policy_format import Limits, parse_policy
from consortium.errors import ConflictError, NotFoundError
from consortium.support.files import write_private
from consortium.support.toml_files import read_text, suggest


def allow(folder: Path, names: Sequence[str]) -> None:
    check_names(names)
    path, text, policy = _read(folder)
    document = tomlkit.parse(text)
    if added := [name for name in dict.fromkeys(names) if name not in policy]:
        document["allow"].extend(added)
        _replace(path, document.as_string())


def disallow(folder: Path, names: Sequence[str]) -> None:
    path, text, policy = _read(folder)
    for name in names:
        # Passing over a typo would leave the owner thinking that a handler is shut off.
        if name not in policy:
            raise NotFoundError(
                f"{path} does not allow {name!r}, so nothing was changed.{suggest(name, policy)}"
            )
        # Without its table, a later `allow` would bring the handler back unrestricted.
        if policy[name] is not None:
            raise ConflictError(
                f"[{name}] narrows {name}, so nothing was changed. Take both the table and the "
                f"name out of {path}. Until then, `consortium-agent pause` denies every task."
            )
    document = tomlkit.parse(text)
    listed = document["allow"]
    for index in reversed(range(len(listed))):
        if listed[index] in names:
            del listed[index]
    _replace(path, document.as_string())


def _read(folder: Path) -> tuple[Path, str, dict[str, Limits | None]]:
    path = folder / POLICY_FILE
    try:
        text = read_text(path)
    except NotFoundError:
        raise NotFoundError(f"There is no {path}. Name the agent's folder with --data.") from None
    return path, text, parse_policy(text, path)


def _replace(path: Path, text: str) -> None:
    """Keeps a link, the owner and the mode: after `sudo`, the agent must still read the file."""
    parse_policy(text, path)

    def like_the_old(staged: Path) -> None:
        old = path.stat()
        if sys.platform != "win32":
            os.chown(staged, old.st_uid, old.st_gid)
        staged.chmod(stat.S_IMODE(old.st_mode))

    write_private(path.resolve(), text.encode(), like_the_old)
