"""The operating systems that a capability can be restricted to."""

from enum import StrEnum
from typing import ClassVar


class SupportedOS(StrEnum):
    WINDOWS = "WINDOWS"
    LINUX = "LINUX"
    MACOS = "MACOS"
    ANDROID = "ANDROID"
    IOS = "IOS"
    ANY = "ANY"

    DESKTOP: ClassVar[frozenset["SupportedOS"]]
    MOBILE: ClassVar[frozenset["SupportedOS"]]


# Set here because in the class body they would become members.
SupportedOS.DESKTOP = frozenset({SupportedOS.WINDOWS, SupportedOS.LINUX, SupportedOS.MACOS})
SupportedOS.MOBILE = frozenset({SupportedOS.ANDROID, SupportedOS.IOS})
