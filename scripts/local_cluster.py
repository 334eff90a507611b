"""Run three nodes, their services and some agents on 127.0.0.1, until Ctrl-C removes it all."""

import signal
import tempfile
from contextlib import suppress
from shlex import quote

import click

from tests.cluster import MissingServicesError, cluster_with_services
from tests.processes import SCRIPTS

NODES = 3
ALLOWED = ["exec", "download", "upload"]


def describe(cluster):
    click.echo("\nReady. In another terminal:\n")
    click.echo(f"  export CONSORTIUM_PROFILE={quote(str(cluster.profile))}")
    click.echo(f'  export PATH={quote(str(SCRIPTS))}:"$PATH"')
    click.echo("  consortium exec '*' -- uname -a\n")
    services = [cluster.postgres, cluster.nats, cluster.seaweed]
    places = {each: each.url for each in cluster.nodes} | {each: each.address for each in services}
    for program, place in places.items():
        click.echo(f"  {program.folder.name:12} pid {program.pid:<8} {place}")
    click.echo(f"\nThe logs of nodes and agents are in {cluster.folder}. Ctrl-C removes it all.")


@click.command(help=__doc__)
@click.option("--agents", type=click.IntRange(0, 100), default=3, show_default=True)
def main(agents):
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    click.echo("Starting PostgreSQL, NATS, SeaweedFS, the nodes and the agents.")
    try:
        with (
            suppress(KeyboardInterrupt),
            tempfile.TemporaryDirectory(prefix="consortium-cluster-") as folder,
            cluster_with_services(folder) as cluster,
        ):
            cluster.start_nodes(NODES)
            for number in range(1, agents + 1):
                cluster.add_agent(f"host{number}", ALLOWED)
            describe(cluster)
            while True:
                signal.pause()
    except MissingServicesError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
