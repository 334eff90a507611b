import asyncio
import sys

import pytest

from consortium.support import eventloop


async def leave():
    sys.exit(3)


def test_an_exit_in_a_subtask_is_only_that_tasks_exception():
    async def main():
        for _ in range(2):
            with pytest.raises(SystemExit):
                await asyncio.create_task(leave())
        await asyncio.to_thread(int)
        return "carried on"

    assert eventloop.run(main()) == "carried on"


def test_an_exit_in_the_main_coroutine_ends_the_program():
    with pytest.raises(SystemExit, match="3"):
        eventloop.run(leave())
