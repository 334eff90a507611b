"""The sizes that both ends of a connection agree on."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

MAX_DATA = 4 * MIB
"""One `data` or `arguments` mapping, encoded. The same bounds a message's text."""
MAX_DEPTH = 64
MAX_PAYLOAD = 256 * MIB
"""A payload held in memory. A streamed one has no limit."""
MAX_LAUNCH_PAYLOAD = 4 * MIB
MAX_PIECE = 1 * MIB
"""Payloads cross the link in pieces no larger than this, so that other tasks get their turn."""
MAX_FRAME = 16 * MIB
MAX_REPLY = 64 * MIB
"""A frame from the server to the SDK: it may hold a task with all its events."""

FIRST_WINDOW = 256 * KIB
MAX_WINDOW = 8 * MIB
WINDOWS_HELD = 4
"""A sender keeps this many windows of unacknowledged output before it blocks."""
ITEM_OVERHEAD = 128
"""Charged against the window for each item, so that empty messages are bounded too."""
