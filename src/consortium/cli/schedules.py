"""`consortium schedules`."""

from collections.abc import Sequence
from functools import partial

import click

from consortium.cli.connect import connected
from consortium.cli.options import profile_option, queue_for_option, timeout_option
from consortium.cli.paging import after_option, limit_option, up_to
from consortium.cli.secret_words import secret_words
from consortium.cli.starting import Start, rollout_options
from consortium.cli.suggestions import agent_names, capability_names
from consortium.cli.tables import local_time, print_list
from consortium.client import AsyncClient, Schedule
from consortium.client.jobs import JobOptions
from consortium.protocol.calls import CATCH_UP_SECONDS
from consortium.support.command_line import DURATION, json_option, notice


@click.group("schedules")
@profile_option
def command() -> None:
    """Start jobs by the calendar."""


@command.command("list")
@click.option("--owner", metavar="NAME", help="Only this user's.")
@limit_option()
@after_option("NAME")
@json_option
@connected
async def list_schedules(
    client: AsyncClient, owner: str | None, limit: int, after: str | None, as_json: bool
) -> None:
    """List schedules, each with its next time and how its last one went."""
    _print(await up_to(limit, partial(client.list_schedules, owner, after=after), "name"), as_json)


@command.command()
@click.argument("name")
@click.argument("target", shell_complete=agent_names)
@click.argument("capability", shell_complete=capability_names)
@click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--cron", required=True, help="Five fields, like '30 2 * * mon-fri'.")
@click.option("--time-zone", default="UTC", show_default=True, help="Like Europe/Berlin.")
@click.option("--overlap", is_flag=True, help="Start even while the job before has not ended.")
@click.option(
    "--catch-up",
    type=DURATION,
    default=f"{CATCH_UP_SECONDS // 60}m",
    show_default=True,
    help="How late a run may still start, as after the server was down. At least 1m.",
)
@timeout_option
@queue_for_option
@rollout_options
@secret_words
@json_option
@connected
async def add(
    client: AsyncClient,
    name: str,
    target: str,
    capability: str,
    words: tuple[str, ...],
    cron: str,
    time_zone: str,
    overlap: bool,
    catch_up: float,
    timeout: float | None,
    queue_for: float,
    start: Start,
    as_json: bool,
) -> int:
    """Run CAPABILITY on TARGET at each time of --cron, with the rights that you have then."""
    if start.dry_run:
        return await start.print_forecast(
            client, as_json, target, capability, words=words, timeout=timeout, queue_for=queue_for
        )
    job: JobOptions = {**start.rollout, "words": words, "timeout": timeout, "queue_for": queue_for}
    schedule = await client.add_schedule(
        name,
        cron,
        target,
        capability,
        time_zone=time_zone,
        overlap=overlap,
        catch_up=catch_up,
        **job,
    )
    _print([schedule], as_json)
    return 0


@command.command()
@click.argument("name")
@json_option
@connected
async def pause(client: AsyncClient, name: str, as_json: bool) -> None:
    """Start no more of its jobs until `resume`."""
    _print([await client.pause_schedule(name)], as_json)


@command.command()
@click.argument("name")
@json_option
@connected
async def resume(client: AsyncClient, name: str, as_json: bool) -> None:
    """Go on from its next time. Those that passed are not made up for."""
    _print([await client.resume_schedule(name)], as_json)


@command.command()
@click.argument("name")
@connected
async def remove(client: AsyncClient, name: str) -> None:
    """Delete a schedule. A job that it has started goes on."""
    await client.remove_schedule(name)
    notice(f"Removed {name}.")


def _print(schedules: Sequence[Schedule], as_json: bool) -> None:
    headers = ("NAME", "WHEN", "TARGET", "CAPABILITY", "OWNER", "NEXT", "LAST")
    print_list(schedules, as_json, headers, _row, if_empty="No schedules.")


def _row(schedule: Schedule) -> tuple[object, ...]:
    following = "paused" if schedule.paused else local_time(schedule.next_at) or "never"
    went = None
    if last := schedule.last:
        detail = f"job {last.job_id}" if last.job_id else last.message
        went = f"{local_time(last.due_at)} {last.job_state or last.outcome}: {detail}"
    when = f"{schedule.cron} {schedule.time_zone}"
    return (
        schedule.name,
        when,
        schedule.target,
        schedule.capability,
        schedule.owner,
        following,
        went,
    )
