"""Errors whose message is meant for the user, and is shown without a traceback.

ConsortiumError
├── InvalidRequestError     the call itself is wrong
│   └── FieldError          and one field of it is to blame
├── NotFoundError
├── AuthenticationError     no valid token, invite or certificate
├── PermissionDeniedError
├── ConflictError           right in itself, but not now or not again
├── LimitError              past a stated limit, or the disk is full
├── UnreachableError        the server cannot be reached
│   └── UnavailableError    this node cannot serve now, though another may
├── ProtocolError           the peer broke the wire protocol
└── TaskStreamClosedError   the other end of a task has ended
"""


class ConsortiumError(Exception):
    """`code` names the kind on the wire; `status` is its HTTP status."""

    code = "error"
    status = 500


class InvalidRequestError(ConsortiumError, ValueError):
    code = "invalid"
    status = 400


class FieldError(InvalidRequestError):
    """`field` lets a form show the message in its place. It does not cross the wire."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(ConsortiumError):
    code = "not_found"
    status = 404


class AuthenticationError(ConsortiumError):
    code = "unauthenticated"
    status = 401


class PermissionDeniedError(ConsortiumError):
    code = "forbidden"
    status = 403


class ConflictError(ConsortiumError):
    code = "conflict"
    status = 409


class LimitError(ConsortiumError):
    code = "limit"
    status = 429


class UnreachableError(ConsortiumError):
    code = "unreachable"
    status = 503


class UnavailableError(UnreachableError):
    code = "unavailable"


class ProtocolError(ConsortiumError):
    code = "protocol"
    status = 400


class TaskStreamClosedError(ConsortiumError):
    pass


def error_from_code(code: str, message: str) -> ConsortiumError:
    known: list[type[ConsortiumError]] = [*ConsortiumError.__subclasses__(), UnavailableError]
    kinds = {kind.code: kind for kind in known if "code" in vars(kind)}
    return kinds.get(code, ConsortiumError)(message)
