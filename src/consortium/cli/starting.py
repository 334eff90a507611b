"""How `run` and `exec` start their work: as one task, as a job, or not at all."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import click

from consortium.cli.watch import Watch
from consortium.client import AsyncClient
from consortium.client.jobs import Arguments, JobOptions, SubmitOptions
from consortium.protocol.jobs import is_one_name
from consortium.support.command_line import DURATION


class Start(NamedTuple):
    rollout: JobOptions
    """Only the options that were given."""
    dry_run: bool = False

    @property
    def in_batches(self) -> bool:
        return "batch" in self.rollout or "canary" in self.rollout

    async def begin(
        self,
        client: AsyncClient,
        watch: Watch,
        target: str,
        capability: str,
        arguments: Arguments = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        if self.rollout or not is_one_name(target):
            given: JobOptions = {**self.rollout, **options}
            watch.add_job(await client.submit_job(target, capability, arguments, **given))
        else:
            watch.add([await client.submit(target, capability, arguments, **options)])

    async def print_forecast(
        self,
        client: AsyncClient,
        as_json: bool,
        target: str,
        capability: str,
        arguments: Arguments = None,
        **options: Unpack[SubmitOptions],
    ) -> int:
        """Returns the exit code: 1 if a task would be denied or would expire."""
        from consortium.cli.tables import print_list

        given: JobOptions = {**self.rollout, **options}
        hosts = await client.dry_run(target, capability, arguments, **given)
        print_list(
            hosts,
            as_json,
            ("AGENT", "BATCH", "WOULD", "WHY"),
            lambda host: (host.agent, host.batch, host.would, " ".join(host.reasons)),
            if_empty="",
        )
        return int(any(host.would in ("deny", "expire") for host in hosts))


def rollout_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the parameter `start`."""

    @click.option("--batch", metavar="N|N%", help="Run on this many hosts at a time.")
    @click.option("--canary", is_flag=True, help="Run on one host first, and stop if it fails.")
    @click.option("--pause", type=DURATION, help="Wait this long between batches, like 30s.")
    @click.option("--max-fail", metavar="N|N%", help="Start no more once more than N have failed.")
    @click.option("--online", is_flag=True, help="Skip the agents that are offline, and list them.")
    @click.option("--dry-run", is_flag=True, help="Show what would happen on each host.")
    @functools.wraps(function)
    def command(dry_run: bool, **others: Any) -> Any:
        taken = {n: others.pop(n) for n in ("batch", "canary", "pause", "max_fail", "online")}
        rollout: Any = {n: v for n, v in taken.items() if v is not None and v is not False}
        return function(start=Start(rollout, dry_run), **others)

    return command
