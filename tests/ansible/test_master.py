import subprocess
import sys

from tests.processes import PATIENCE

# Each call in flight holds a descriptor in the master, which starts with room for few.
MANY_WORKERS = """
import asyncio, resource
from ansible_collections.consortium.fleet.plugins.plugin_utils import master
from consortium.client import Profile

limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (32, limits[1]))
master.start_master()
resource.setrlimit(resource.RLIMIT_NOFILE, limits)

async def main():
    client = master.client_for(Profile.load(), 1)
    print(len(await asyncio.gather(*(client.server_info() for _ in range(100)))))

asyncio.run(main())
"""


def test_it_carries_more_calls_than_its_first_descriptor_limit_and_ends_with_the_run(fleet):
    fleet.start_server()
    # The master holds these pipes too, so this returns only once it has gone.
    done = subprocess.run(
        [sys.executable, "-c", MANY_WORKERS], env=fleet.env, capture_output=True, timeout=PATIENCE
    )
    assert (done.stdout, done.stderr) == (b"100\n", b"")
