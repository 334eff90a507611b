"""Where an open descriptor really leads, whatever name it was opened by."""

import os
import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _LONGEST_PATH = 32768
    _final_path = ctypes.WinDLL("kernel32", use_last_error=True).GetFinalPathNameByHandleW
    _final_path.argtypes = (wintypes.HANDLE, wintypes.LPWSTR, wintypes.DWORD, wintypes.DWORD)
    _final_path.restype = wintypes.DWORD

    def real_path(fd: int) -> str:
        buffer = ctypes.create_unicode_buffer(_LONGEST_PATH)
        if not _final_path(msvcrt.get_osfhandle(fd), buffer, _LONGEST_PATH, 0):
            raise ctypes.WinError(ctypes.get_last_error())
        path: str = buffer.value
        if path.startswith("\\\\?\\UNC\\"):
            return "\\" + path.removeprefix("\\\\?\\UNC")
        return path.removeprefix("\\\\?\\")

elif sys.platform == "darwin":
    import fcntl

    _LONGEST_PATH = 1024

    def real_path(fd: int) -> str:
        answer = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(_LONGEST_PATH))
        return os.fsdecode(answer.partition(b"\0")[0])

else:

    def real_path(fd: int) -> str:
        """Not an absolute path for what has none, such as a pipe."""
        return os.readlink(f"/proc/self/fd/{fd}")  # noqa: PTH115 (a Path would triple the cost)
