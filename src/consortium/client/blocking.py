"""`AsyncClient`'s methods for code that does not use asyncio."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from consortium.client.async_client import AsyncClient
from consortium.client.connection import RECONNECT_SECONDS
from consortium.protocol.records import Event
from consortium.support.eventloop import report_fault
from consortium.support.profile import Profile

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait_for(method(self._client, *args, **kwargs))

    return functools.update_wrapper(call, method)


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._client, *args, **kwargs)
        while (item := self._wait_for(_next(items))) is not None:
            yield item

    return functools.update_wrapper(call, method)


async def _next(items: AsyncIterator[T]) -> T | None:
    return await anext(items, None)


class Client:
    """Safe to share between threads. Its own thread keeps the connection alive between calls."""

    def __init__(self, profile: Profile, *, reconnect_for: float = RECONNECT_SECONDS) -> None:
        self.profile = profile
        self._client = AsyncClient(profile, reconnect_for=reconnect_for)
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(report_fault)
        self._thread = threading.Thread(target=self._serve, name="consortium", daemon=True)
        self._thread.start()

    @classmethod
    def from_profile(
        cls, path: str | os.PathLike[str] | None = None, *, reconnect_for: float = RECONNECT_SECONDS
    ) -> Self:
        return cls(Profile.load(path), reconnect_for=reconnect_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self._wait_for(self._client.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def _serve(self) -> None:
        # The runner's exit cancels what is left, and closes the loop.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def _wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if not self._thread.is_alive():
            coroutine.close()
            raise RuntimeError("this client is closed")
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def follow(self, task_id: str) -> Iterator[Event]:
        """A task's events, from its first, until it ends."""
        # Not by `_iterating`, which would cross to the other thread for each event.
        for update in self.watch(task_id, max_output=0):
            yield from update.events

    server_info = _blocking(AsyncClient.server_info)
    metrics = _blocking(AsyncClient.metrics)
    run = _blocking(AsyncClient.run)
    submit = _blocking(AsyncClient.submit)
    run_many = _blocking(AsyncClient.run_many)
    submit_many = _blocking(AsyncClient.submit_many)
    submit_job = _blocking(AsyncClient.submit_job)
    dry_run = _blocking(AsyncClient.dry_run)
    get_job = _blocking(AsyncClient.get_job)
    wait_job = _blocking(AsyncClient.wait_job)
    watch_job = _iterating(AsyncClient.watch_job)
    job_tasks = _blocking(AsyncClient.job_tasks)
    list_jobs = _blocking(AsyncClient.list_jobs)
    cancel_job = _blocking(AsyncClient.cancel_job)
    retry_job = _blocking(AsyncClient.retry_job)
    approve_job = _blocking(AsyncClient.approve_job)
    deny_job = _blocking(AsyncClient.deny_job)
    get_task = _blocking(AsyncClient.get_task)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    list_tasks = _blocking(AsyncClient.list_tasks)
    count_tasks = _blocking(AsyncClient.count_tasks)
    watch = _iterating(AsyncClient.watch)
    send_input = _blocking(AsyncClient.send_input)
    list_agents = _blocking(AsyncClient.list_agents)
    count_agents = _blocking(AsyncClient.count_agents)
    get_agent = _blocking(AsyncClient.get_agent)
    wait_for_agents = _blocking(AsyncClient.wait_for_agents)
    label_agent = _blocking(AsyncClient.label_agent)
    revoke_agent = _blocking(AsyncClient.revoke_agent)
    create_invite = _blocking(AsyncClient.create_invite)
    list_invites = _blocking(AsyncClient.list_invites)
    revoke_invite = _blocking(AsyncClient.revoke_invite)
    get_ca = _blocking(AsyncClient.get_ca)
    rotate_ca = _blocking(AsyncClient.rotate_ca)
    retire_ca = _blocking(AsyncClient.retire_ca)
    list_nodes = _blocking(AsyncClient.list_nodes)
    drain_node = _blocking(AsyncClient.drain_node)
    list_capabilities = _blocking(AsyncClient.list_capabilities)
    reload_capabilities = _blocking(AsyncClient.reload_capabilities)
    get_capability = _blocking(AsyncClient.get_capability)
    list_artifacts = _blocking(AsyncClient.list_artifacts)
    get_artifact = _blocking(AsyncClient.get_artifact)
    read_artifact = _iterating(AsyncClient.read_artifact)
    create_artifact = _blocking(AsyncClient.create_artifact)
    write_artifact = _blocking(AsyncClient.write_artifact)
    put_artifact = _blocking(AsyncClient.put_artifact)
    delete_artifact = _blocking(AsyncClient.delete_artifact)
    approve = _blocking(AsyncClient.approve)
    deny = _blocking(AsyncClient.deny)
    list_users = _blocking(AsyncClient.list_users)
    add_user = _blocking(AsyncClient.add_user)
    set_user_role = _blocking(AsyncClient.set_user_role)
    remove_user = _blocking(AsyncClient.remove_user)
    set_password = _blocking(AsyncClient.set_password)
    create_sign_in_link = _blocking(AsyncClient.create_sign_in_link)
    list_tokens = _blocking(AsyncClient.list_tokens)
    create_token = _blocking(AsyncClient.create_token)
    revoke_token = _blocking(AsyncClient.revoke_token)
    list_roles = _blocking(AsyncClient.list_roles)
    save_role = _blocking(AsyncClient.save_role)
    remove_role = _blocking(AsyncClient.remove_role)
    list_approval_rules = _blocking(AsyncClient.list_approval_rules)
    save_approval_rule = _blocking(AsyncClient.save_approval_rule)
    remove_approval_rule = _blocking(AsyncClient.remove_approval_rule)
    read_audit = _blocking(AsyncClient.read_audit)
    add_schedule = _blocking(AsyncClient.add_schedule)
    list_schedules = _blocking(AsyncClient.list_schedules)
    pause_schedule = _blocking(AsyncClient.pause_schedule)
    resume_schedule = _blocking(AsyncClient.resume_schedule)
    remove_schedule = _blocking(AsyncClient.remove_schedule)
