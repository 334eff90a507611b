"""What this host is. Cheap enough to ask at each connection."""

import os
import platform
import socket
import sys
from functools import cache
from typing import Any

_SUPPORTED_OSES = {"win32": "WINDOWS", "darwin": "MACOS", "android": "ANDROID", "ios": "IOS"}


def host_os() -> str:
    """A `SupportedOS` value. Any other Unix counts as Linux, the nearest that there is."""
    return _SUPPORTED_OSES.get(sys.platform, "LINUX")


def is_admin() -> bool:
    if sys.platform == "win32":
        import ctypes

        return bool(ctypes.windll.shell32.IsUserAnAdmin())
    return os.geteuid() == 0


@cache
def account_name() -> str:
    """The account that the agent runs as; its number, if it has no name."""
    if sys.platform == "win32":
        return os.getlogin()
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def basic_facts() -> dict[str, Any]:
    return {
        "os": host_os(),
        "os_version": json_safe(_os_version()),
        "architecture": platform.machine(),
        "hostname": json_safe(socket.gethostname()),
        "cpus": os.cpu_count() or 1,
    }


def json_safe(name: str) -> str:
    """A name from the system, with any bytes that are not UTF-8 replaced."""
    return os.fsencode(name).decode(errors="replace")


def _os_version() -> str:
    if sys.platform == "win32":
        return f"Windows {platform.release()} ({platform.version()})"
    if sys.platform == "darwin":
        return f"macOS {platform.mac_ver()[0]}"
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except (OSError, ValueError):
        return f"{platform.system()} {platform.release()}"
