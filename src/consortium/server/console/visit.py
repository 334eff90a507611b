"""One request from a browser: what it sent, the calls it makes, and the page that it gets."""

from typing import Any, TypeVar
from urllib.parse import parse_qs, quote, urlencode

import msgspec
from litestar import Request, Response

from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.protocol import calls
from consortium.protocol.access import Action, Right
from consortium.protocol.complaints import invalid
from consortium.server.access.caller import Session
from consortium.server.api.bridge import perform
from consortium.server.console import rendering

PAGE_SIZE = 100
MAX_FIELDS = 2000

T = TypeVar("T")


class Visit(Request[Any, Any, Any]):
    fields: dict[str, list[str]] = {}
    """The form of a POST, or the query of a GET."""
    error: ConsortiumError | None = None
    """Why the form that is being shown again was refused."""

    @property
    def signed_in(self) -> Session | None:
        session: Session | None = self.state.get("session")
        return session

    @property
    def name(self) -> str:
        return str(self.state.session.caller.name)

    @property
    def reads_everything(self) -> bool:
        return Action.READ in self.state.session.caller.role.unlimited

    async def read_fields(self) -> None:
        encoded = await self.body() if self.method == "POST" else self.scope["query_string"]
        try:
            self.fields = parse_qs(encoded.decode(), max_num_fields=MAX_FIELDS)
        except ValueError:
            raise InvalidRequestError("That is not one of the console's forms.") from None

    def raw(self, name: str) -> str:
        """As typed, but for the CRLF that a browser makes of each newline."""
        return (self.fields.get(name) or [""])[0].replace("\r\n", "\n")

    def text(self, name: str) -> str | None:
        return self.raw(name).strip() or None

    def words(self, name: str) -> list[str]:
        return self.raw(name).replace(",", " ").split()

    def number(self, name: str) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise InvalidRequestError(f"{name} takes a whole number, not {text!r:.40}.")
        return int(text)

    async def call(self, kind: type[calls.Call[T]], /, **fields: Any) -> T:
        try:
            return await perform(self, kind, **fields)
        except msgspec.ValidationError as error:
            raise invalid(error) from None

    async def listing(
        self, kind: type[calls.Call[list[T]]], size: int = PAGE_SIZE, /, **fields: Any
    ) -> tuple[list[T], T | None]:
        """One page of a list and, if more follow, its last item."""
        found = await self.call(kind, limit=size + 1, **fields)
        return found[:size], found[size - 1] if len(found) > size else None

    def may(self, what: str) -> bool:
        """Only to leave out a control that is of no use. The API decides what is allowed."""
        role = self.state.session.caller.role
        return bool(
            Right(what) in role.rights if what in list(Right) else role.has_any(Action(what))
        )

    def link(self, **changes: object) -> str:
        """This page's address, with its query changed. None removes a field."""
        query = {name: values[0] for name, values in self.query_params.dict().items()}
        return address(quote(self.scope["path"]), **(query | changes))

    def render(self, template: str, /, status: int = 200, **values: Any) -> Response[Any]:
        status = self.error.status if self.error else status
        return rendering.render(template, status, visit=self, address=address, **values)

    def redirect(self, path: str, /, **query: object) -> Response[Any]:
        return Response(b"", status_code=303, headers={"Location": address(path, **query)})


def address(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path
