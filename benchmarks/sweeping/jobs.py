"""Jobs and lists over simulated agents."""

from msgspec.structs import replace

from benchmarks.sweeping.work import Work, distinct, feature
from consortium.client import Client
from consortium.protocol.access import ApprovalRule

NAME = r"host-\d{5}"


def succeeded(count):
    """In the CLI's tally, or in a job's counts."""
    return distinct(rf'\b{count} succeeded|"succeeded":{count}\b', 1)


def watched(client, job):
    return list(client.watch_job(job.id))[-1].job


def polled(rig, job):
    update = {"cursor": 0, "last": False}
    while not update["last"]:
        update = rig.json(f"GET /jobs/{job['id']}/results?cursor={update['cursor']}&wait=60")
    return update["job"]


@feature("Job with `batch=1`: hosts", 10, 100, capability="ping", rollout={"batch": 1})
@feature("Job of `facts`: hosts", 10, 100, capability="facts", rollout={})
@feature("Job of `ping`, watched: hosts", 10, 100, capability="ping", rollout={})
def job(rig, count, capability, rollout):
    target = rig.hosts(count)
    body = {"target": target, "capability": capability, "rollout": rollout}
    return Work(
        succeeded(count),
        cli=lambda: rig.cli("run", target, capability, *(f"--{k}={v}" for k, v in rollout.items())),
        sdk=lambda client: watched(client, client.submit_job(target, capability, **rollout)),
        rest=lambda: polled(rig, rig.json("POST /jobs", body)),
    )


@feature("Job shown: hosts", 10, 100)
def show(rig, count):
    ended = rig.sdk.wait_job(rig.sdk.submit_job(rig.hosts(count), "ping").id)
    return Work(
        succeeded(count),
        cli=lambda: rig.cli("jobs", "show", ended.id),
        sdk=lambda client: watched(client, ended),
        rest=lambda: polled(rig, {"id": ended.id}),
        page=f"/jobs/{ended.id}",
    )


@feature("Dry run: hosts", 10, 100)
def dry_run(rig, count):
    target = rig.hosts(count)
    return Work(
        distinct(NAME, count),
        cli=lambda: rig.cli("run", target, "ping", "--dry-run", "--json"),
        sdk=lambda client: client.dry_run(target, "ping"),
        rest=lambda: rig.rest("POST /jobs/dry-run", {"target": target, "capability": "ping"}),
    )


@feature("Retry: hosts", 10, 100)
def retry(rig, count):
    first = rig.sdk.wait_job(rig.sdk.submit_job(rig.hosts(count), "ping").id).id
    return Work(
        succeeded(count),
        cli=lambda: rig.cli("jobs", "retry", first, "--all"),
        sdk=lambda client: watched(client, client.retry_job(first, failed=False)),
        rest=lambda: polled(rig, rig.json(f"POST /jobs/{first}/retry", {"failed": False})),
    )


@feature("Approval, to the job's end: hosts", 10, 100)
def approval(rig, count):
    rig.sdk.save_approval_rule(ApprovalRule("juniors", ["ping"], roles=["operator"]))
    token = rig.sdk.add_user(f"junior-{count}", "operator").token
    junior = rig.row_cleanup.enter_context(Client(replace(rig.sdk.profile, token=token)))
    held = []

    def cli():
        rig.cli("jobs", "approve", held[-1], "--yes")
        return rig.sdk.wait_job(held[-1])

    return Work(
        succeeded(count),
        cli,
        sdk=lambda client: watched(client, client.approve_job(held[-1])),
        rest=lambda: polled(rig, rig.json(f"POST /jobs/{held[-1]}/approve")),
        prepare=lambda: held.append(junior.submit_job(rig.hosts(count), "ping").id),
    )


@feature("Agents named one by one", 10, 100, named=True)
@feature("Agents listed by a glob", 10, 100, named=False)
def agents(rig, count, named):
    target = rig.hosts(count)
    if named:
        target = ",".join(agent.name for agent in rig.sdk.list_agents(target))
    return Work(
        distinct(NAME, count),
        cli=lambda: rig.cli("agents", "list", target, "--limit", 0),
        sdk=lambda client: client.list_agents(target),
        rest=lambda: rig.rest(f"GET /agents?target={target}"),
        page=f"/?target={target}",
    )
