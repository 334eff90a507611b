"""A task's states, and every legal move between them."""

from enum import StrEnum


class TaskState(StrEnum):
    AWAITING_APPROVAL = "awaiting_approval"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    ERRORED = "errored"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    EXPIRED = "expired"
    INTERRUPTED = "interrupted"

    @property
    def is_final(self) -> bool:
        return self not in MOVES


_S = TaskState
_EITHER_SIDE_OF_LAUNCH = {_S.DENIED, _S.ERRORED, _S.CANCELLED, _S.TIMED_OUT, _S.INTERRUPTED}

MOVES: dict[TaskState, set[TaskState]] = {
    _S.AWAITING_APPROVAL: {_S.QUEUED, _S.EXPIRED, *_EITHER_SIDE_OF_LAUNCH},
    # A task is still queued during `on_launch`, and an overridden `execute` may never launch.
    _S.QUEUED: {
        _S.AWAITING_APPROVAL,
        _S.RUNNING,
        _S.EXPIRED,
        _S.SUCCEEDED,
        _S.FAILED,
        *_EITHER_SIDE_OF_LAUNCH,
    },
    _S.RUNNING: {_S.SUCCEEDED, _S.FAILED, *_EITHER_SIDE_OF_LAUNCH},
}
