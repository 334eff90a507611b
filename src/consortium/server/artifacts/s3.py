"""A bucket in S3, or in anything that speaks its protocol. Only this module imports obstore."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import obstore
from obstore.exceptions import BaseError, GenericError
from obstore.store import S3Store

from consortium.errors import ConsortiumError, InvalidRequestError, UnavailableError
from consortium.server.artifacts.buckets import PAGE, Bucket

_FORM = "Write s3://BUCKET/PREFIX, with ?endpoint=https://HOST:PORT and &region=NAME if needed."
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,254}")
_OPTIONS = {
    "endpoint": re.compile(
        r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", re.ASCII
    ),
    "region": re.compile(r"[\w-]+", re.ASCII),
}
_CONNECT = timedelta(seconds=5)
_REQUEST = timedelta(seconds=60)
# obstore gives a response's status and S3's code only in the text of its error.
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_PASSING_STATUS = {408, 409, 429}
_PASSING_CODES = {"RequestTimeout", "IncompleteBody"}
_ADVICE = {
    401: "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    403: "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do in the bucket.",
    404: "Create the bucket, or correct --artifacts.",
}


class S3Bucket(Bucket):
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        # The URL is not repeated in these, in case it holds a secret.
        if "@" in address.netloc:
            raise InvalidRequestError(
                "--artifacts takes no keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if not _BUCKET.fullmatch(address.netloc) or address.fragment:
            raise InvalidRequestError(f"--artifacts names no bucket. {_FORM}")
        options: dict[str, Any] = dict(parse_qsl(address.query, keep_blank_values=True))
        for name, value in options.items():
            if name not in _OPTIONS or not _OPTIONS[name].fullmatch(value):
                raise InvalidRequestError(f"--artifacts cannot take that {name!r:.40}. {_FORM}")
        prefix = unquote(address.path).strip("/")
        super().__init__(f"s3://{address.netloc}/{prefix}".rstrip("/"))
        try:
            self._store = S3Store(
                address.netloc,
                prefix=prefix or None,
                # Plain HTTP is used only if the endpoint asks for it.
                client_options={
                    "allow_http": True,
                    "connect_timeout": _CONNECT,
                    "timeout": _REQUEST,
                },
                retry_config={"max_retries": 0},
                **options,
            )
        except (BaseError, ValueError) as error:
            raise InvalidRequestError(f"Cannot use {self.url}: {_first_line(error)}.") from None

    async def try_put(self, key: str, data: bytes) -> None:
        with self._translated("write to"):
            await obstore.put_async(self._store, key, data, use_multipart=False)

    async def try_get(self, key: str, start: int, end: int) -> bytes:
        with self._translated("read from"), suppress(FileNotFoundError):
            return bytes(await obstore.get_range_async(self._store, key, start=start, end=end))
        raise FileNotFoundError(key)

    async def try_delete(self, keys: Sequence[str]) -> None:
        with self._translated("delete from"):
            await obstore.delete_async(self._store, keys)

    async def pages(self, folder: str) -> AsyncIterator[dict[str, float]]:
        with self._translated("list"):
            async for page in obstore.list(self._store, folder, chunk_size=PAGE):
                yield {each["path"]: each["last_modified"].timestamp() for each in page}

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error)
            status = int(found[1]) if (found := _STATUS.search(text)) else 0
            code = found[1] if (found := _CODE.search(text)) else ""
            answer = f"{status} {code}".strip() if status else _first_line(error)
            unanswered = not status and isinstance(error, GenericError) and "redirect" not in text
            if unanswered or status >= 500 or status in _PASSING_STATUS or code in _PASSING_CODES:
                raise UnavailableError(f"Cannot reach {self.url}: {answer}.") from None
            advice = _ADVICE.get(status, "Check the endpoint and the region.")
            raise ConsortiumError(f"Cannot {action} {self.url}: {answer}. {advice}") from None


def _first_line(error: Exception) -> str:
    """Without the dump of Rust's structures that follows."""
    return str(error).partition("\n")[0].rstrip(".")
