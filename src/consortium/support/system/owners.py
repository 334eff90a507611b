"""The owners of files. Windows has none that a mode or a number could name."""

import sys

from consortium.errors import InvalidRequestError, NotFoundError
from consortium.support.display import printable

Owner = tuple[int, int]
"""A user id and a group id."""

if sys.platform == "win32":

    def owner_named(user: str) -> Owner:
        raise InvalidRequestError("A file cannot be given an owner on Windows.")

    def user_name(uid: int) -> str:
        return ""

else:
    import pwd

    def owner_named(user: str) -> Owner:
        try:
            account = pwd.getpwnam(user)
        except (KeyError, ValueError):
            raise NotFoundError(f"This host has no user named '{printable(user)}'.") from None
        return account.pw_uid, account.pw_gid

    def user_name(uid: int) -> str:
        try:
            return printable(pwd.getpwuid(uid).pw_name)
        except KeyError:
            return str(uid)
