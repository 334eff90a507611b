"""Takes docs/console.png from a real job on real agents: `python -m scripts.screenshot`."""

import tempfile
from pathlib import Path

from tests.browsers import chromium, signed_in
from tests.processes import Fleet

PICTURE = Path(__file__).parent.parent / "docs" / "console.png"
HOSTS = [f"web{number:02}" for number in range(1, 15)]
RELEASES = dict.fromkeys(HOSTS, "4.2.0") | {"web05": "4.1.3", "web11": "4.1.3", "web09": None}


def main():
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        fleet.start_server()
        for name, release in RELEASES.items():
            # The agents share a machine, so each has a folder named after its process.
            app = Path(folder, str(fleet.add_agent(name, ["exec"], labels={"role": "web"}).pid))
            app.mkdir()
            if release:
                (app / "RELEASE").write_text(f"storefront {release}\n")
        client = fleet.client()
        work = {"command": "cd $PPID && cat RELEASE", "cwd": folder}
        job = client.wait_job(client.submit_job("role=web", "exec", work, batch="25%").id)
        with chromium(client.get_ca().current.certificate) as browser:
            page = signed_in(browser, client, viewport={"width": 1160, "height": 640})
            page.goto(f"/jobs/{job.id}")
            page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
