"""A bucket in S3, or in anything that speaks its protocol. Only this module imports obstore."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from obstore.exceptions import BaseError, GenericError
from obstore.store import S3Store

from consortium.errors import ConsortiumError, InvalidRequestError, UnavailableError
from consortium.server.artifacts.buckets import PAGE, Bucket

_FORM = "Write s3://BUCKET/PREFIX, with ?endpoint=https://HOST:PORT and &region=NAME if needed."
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,254}")
_REGION = re.compile(r"[\w-]+", re.ASCII)
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/[\w./-]*)?", re.ASCII)
_ENDPOINT_VARIABLES = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
_REQUESTS_IN_FLIGHT = 48
_CONNECT = timedelta(seconds=5)
_REQUEST = timedelta(seconds=60)
# obstore gives a response's status and S3's code only in the text of its error.
_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_CAUSE = re.compile(r'(?:message|error): "([^"]+)"|(TimedOut|Invalid\w+)')
_PASSING_STATUS = {408, 409, 429}
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "BadDigest"}
_ADVICE = {
    401: "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    403: "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do in the bucket.",
    404: "Create the bucket, or correct --artifacts.",
}

T = TypeVar("T")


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
        options = _options(address.query)
        prefix = unquote(address.path).strip("/")
        super().__init__(f"s3://{address.netloc}/{prefix}".rstrip("/"))
        # Not obstore's async calls: one that ends as the interpreter exits aborts the process.
        self._threads = ThreadPoolExecutor(_REQUESTS_IN_FLIGHT, "s3")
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
            await self._run(lambda: self._store.put(key, data, use_multipart=False))
            # While it shuts down, SeaweedFS 4.09 confirms writes that it has not kept.
            try:
                await self._run(lambda: self._store.head(key))
            except FileNotFoundError:
                raise UnavailableError(f"{self.url} did not keep what it was given.") from None

    async def try_get(self, key: str, start: int, end: int) -> bytes:
        with self._translated("read from"), suppress(FileNotFoundError):
            return await self._run(lambda: bytes(self._store.get_range(key, start=start, end=end)))
        raise FileNotFoundError(key)

    async def try_delete(self, keys: Sequence[str]) -> None:
        with self._translated("delete from"):
            await self._run(lambda: self._store.delete(keys))

    async def pages(self, folder: str) -> AsyncIterator[dict[str, float]]:
        with self._translated("list"):
            listing = self._store.list(folder, chunk_size=PAGE)
            while page := await self._run(lambda: next(listing, None)):
                yield {each["path"]: each["last_modified"].timestamp() for each in page}

    def _run(self, request: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, request)

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            text = str(error)
            status = int(found[1]) if (found := _STATUS.search(text)) else 0
            code = found[1] if (found := _CODE.search(text)) else ""
            answer = f"{status} {code}".strip() if status else _cause(error)
            unanswered = not status and isinstance(error, GenericError) and "redirect" not in text
            if unanswered or status >= 500 or status in _PASSING_STATUS or code in _PASSING_CODES:
                raise UnavailableError(f"Cannot reach {self.url}: {answer}.") from None
            advice = _ADVICE.get(status, "Check the endpoint, the region and the keys.")
            raise ConsortiumError(f"Cannot {action} {self.url}: {answer}. {advice}") from None


def _options(query: str) -> dict[str, Any]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    if options.keys() - {"endpoint", "region"} or not _REGION.fullmatch(options.get("region", "-")):
        raise InvalidRequestError(f"--artifacts has an option that it cannot take. {_FORM}")
    given = [("--artifacts", options.get("endpoint"))]
    given += [(name, os.environ.get(name)) for name in _ENDPOINT_VARIABLES]
    for source, endpoint in given:
        if endpoint is None:
            continue
        # obstore checks it only in a request, and then panics.
        with suppress(ValueError):
            if _ENDPOINT.fullmatch(endpoint) and urlsplit(endpoint).port != 0:
                # Under the name that obstore puts first.
                return {**options, "endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
        raise InvalidRequestError(f"The endpoint in {source} must be like https://HOST:PORT.")
    return options


def _cause(error: Exception) -> str:
    """Why a request got no answer, which is named only at the bottom of a dump."""
    causes = ["".join(found) for found in _CAUSE.findall(str(error))]
    return ": ".join([_first_line(error).removeprefix("Generic S3 error: "), *causes[-1:]])


def _first_line(error: Exception) -> str:
    """Without the dump of Rust's structures that follows."""
    return str(error).partition("\n")[0].rstrip(".")
