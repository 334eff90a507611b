"""The submission that repeats an ended job."""

from sqlalchemy import select

from consortium.errors import ConflictError, InvalidRequestError
from consortium.protocol import calls
from consortium.protocol.data import decode_data
from consortium.protocol.states import TaskState
from consortium.server.jobs.stored import JobHeading, Plan
from consortium.server.store import schema
from consortium.server.tasks.resources import Resources


async def repetition(
    resources: Resources, job: JobHeading, plan: Plan, call: calls.RetryJob
) -> tuple[calls.SubmitJob, list[str]]:
    """The call to make, and the agents that it leaves out because they were revoked since."""
    if job.finished_at is None:
        raise ConflictError(f"Job {job.id} has not ended. Wait for it, or cancel it.")
    request, names = plan.request, plan.agents
    offering, arguments = resources.catalogue.get(request.lookup), decode_data(request.arguments)
    given = {*call.arguments, *(word.partition("=")[0] for word in call.words)}
    if others := given - set(offering.secret_options):
        raise InvalidRequestError(
            f"A retry takes only secrets again, and {min(others)!r:.80} is none. "
            "For other arguments, start a new job."
        )
    if missing := [name for name in offering.secret_options if name in arguments.keys() - given]:
        raise InvalidRequestError(
            f"The secrets of job {job.id} were erased when it ended. Give them again: "
            f"{' '.join(f'{name}=VALUE' for name in missing)}"
        )
    if offering.cls.takes_input(arguments):
        raise ConflictError(f"Job {job.id} took input, which is not kept. Start it anew.")
    if call.failed:
        tasks = schema.tasks.c
        query = select(tasks.agent, tasks.state).where(tasks.job_id == job.id).order_by(tasks.id)
        rows = await resources.database.rows(query)
        if len(rows) < job.total:
            raise ConflictError(f"Retention has removed tasks of job {job.id}. Start a new job.")
        names = [row.agent for row in rows if row.state != TaskState.SUCCEEDED]
    enrolled = resources.roster.by_name
    if not (present := [name for name in names if name in enrolled]):
        why = "its agents were revoked" if names else "every task succeeded"
        raise ConflictError(f"Job {job.id} has nothing to retry: {why}.")
    again = calls.SubmitJob(
        ",".join(present),
        request.lookup,
        {name: value for name, value in arguments.items() if name not in given} | call.arguments,
        call.words,
        request.timeout,
        request.queue_for,
        call.key,
        plan.rollout,
    )
    return again, [name for name in names if name not in enrolled]
