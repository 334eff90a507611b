"""Running a capability: the form, its preview, and the submission."""

import uuid
from collections import defaultdict
from typing import Any

from consortium.errors import AuthenticationError, ConsortiumError, InvalidRequestError
from consortium.framework.options.base import OptionError
from consortium.protocol import calls
from consortium.protocol.jobs import Job, Prospect, Rollout, is_one_name
from consortium.protocol.records import Task
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.run_faults import TYPE_AGAIN, Faults, find_faults
from consortium.server.console.run_form import RunForm, field_name, filled_in, is_ticked
from consortium.server.console.visit import Visit
from consortium.server.jobs.stored import TARGET_SHOWN


@page("/run")
async def run(visit: Visit) -> Reply:
    """No argument comes from the address, so no link can plant a command."""
    earlier: Task | Job | None = None
    given = {name: visit.text(name) for name in ("target", "capability", "scheduled")}
    if task_id := visit.text("task"):
        earlier = task = await visit.call(calls.GetTask, task_id=task_id)
        given = {"target": task.agent, "capability": task.capability}
    elif job_id := visit.text("job"):
        earlier = job = await visit.call(calls.WaitJob, job_id=job_id, timeout=0)
        # A long target is stored cut short, and a part of it could match other hosts.
        target = job.target if len(job.target) < TARGET_SHOWN else ",".join(job.agents)
        given = {"target": target, "capability": job.capability, **_settings(job.rollout)}
    if earlier:
        waits = {"timeout": earlier.timeout, "queue_for": earlier.queue_for or None}
        given |= {name: f"{value:.9g}s" for name, value in waits.items() if value is not None}
    visit.fields = {name: [value] for name, value in given.items() if value}
    form = await _form(visit)
    visit.fields |= filled_in(form.capability, earlier.arguments if earlier else {})
    return await _show(visit, form)


@action("/run/preview")
async def preview(visit: Visit) -> Reply:
    return await _show(visit, await _form(visit))


@action("/run", form_on=preview)
async def submit(visit: Visit) -> Reply:
    form = await _form(visit)
    request, rollout = form.request() | {"key": visit.text("key")}, form.rollout()
    if is_one_name(form.target) and rollout == Rollout():
        (task,) = await visit.call(calls.Submit, single=True, **request)
        return visit.redirect(f"/tasks/{task.id}")
    job = await visit.call(calls.SubmitJob, rollout=rollout, **request)
    return visit.redirect(f"/jobs/{job.id}")


@action("/run/schedule", form_on=preview)
async def schedule(visit: Visit) -> Reply:
    form = await _form(visit)
    await visit.call(
        calls.AddSchedule,
        name=visit.text("name"),
        cron=visit.text("cron"),
        time_zone=visit.text("time_zone") or "UTC",
        job=form.request() | {"rollout": form.rollout(), "key": visit.text("key")},
    )
    return visit.redirect("/schedules")


async def _form(visit: Visit) -> RunForm:
    name = visit.text("capability") or "exec"
    return RunForm(visit, await visit.call(calls.GetCapability, name=name))


async def _show(visit: Visit, form: RunForm) -> Reply:
    error, hosts = visit.error, []
    errors = await find_faults(visit, form)
    if form.target and not errors:
        try:
            job = form.request() | {"rollout": form.rollout()}
            hosts = await visit.call(calls.ForecastJob, job=job)
        except AuthenticationError:
            raise
        except ConsortiumError as refusal:
            error = error or refusal
    prospects = defaultdict(list)
    for host in sorted(hosts, key=lambda host: host.would is Prospect.RUN):
        prospects[host.would, " ".join(host.reasons)].append(host.agent)
    if error and not _is_told(visit, error, errors):
        errors[None] = str(error)
    return visit.render(
        "run",
        form=form,
        capabilities=await visit.call(calls.ListCapabilities),
        errors=errors,
        hosts=len(hosts),
        prospects=prospects.items(),
        batches=max((host.batch or 0 for host in hosts), default=0),
        key=str(uuid.uuid4()),
        field_name=field_name,
        is_ticked=is_ticked,
    )


def _is_told(visit: Visit, error: ConsortiumError, errors: Faults) -> bool:
    """Whether the fields already say why the call was refused."""
    if isinstance(error, OptionError) and error.option:
        return visit.method == "GET" or f"option.{error.option}" in errors
    wrong = [fault for fault in errors.values() if fault != TYPE_AGAIN]
    return str(error) in wrong or bool(wrong and isinstance(error, InvalidRequestError))


def _settings(rollout: Rollout) -> dict[str, Any]:
    return {
        "batch": None if rollout.batch is None else str(rollout.batch),
        "max_fail": None if rollout.max_fail is None else str(rollout.max_fail),
        "pause": rollout.pause and f"{rollout.pause:.15g}s",
        "canary": rollout.canary and "on",
        "online": rollout.online and "on",
    }
