"""The host builds the command itself, so the server chooses a name and nothing more."""

import asyncio
import re
from asyncio.subprocess import DEVNULL, PIPE, STDOUT

from consortium.agent import TaskContext, handler

# No option, path or glob: systemctl would expand `worker@*` itself.
_NAME = re.compile(r"\w[\w.@:-]{0,200}", re.ASCII)
# Restarting one of these could reboot the host or unmount a disk.
_OTHER_KINDS = re.compile(r"\.(target|mount|automount|swap|device|slice|scope|socket|timer|path)$")


@handler("restart_service")
async def restart_service(task: TaskContext) -> None:
    # Checked here, since any capability can aim a launch at this handler.
    name = task.arguments.get("service")
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or _OTHER_KINDS.search(name):
        await task.send(success=False, message=f"{name!r:.200} is not a service's name.")
        return
    argv = ["systemctl", "restart", name]
    task.policy.require_listed("argv")  # Or it could start any service, such as systemd-poweroff.
    task.policy.check_command(argv=argv)
    task.policy.check_user(None)
    process = await asyncio.create_subprocess_exec(*argv, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)
    # A cancel ends only this wait. systemd would finish the restart even without systemctl.
    output, _ = await process.communicate()
    if process.returncode:
        reason = output.decode(errors="replace").strip()
        await task.send(success=False, message=f"{name} did not restart: {reason}")
    else:
        await task.send({"service": name}, message=f"Restarted {name}.")
