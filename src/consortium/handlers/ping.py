from consortium.agent import TaskContext, handler


@handler("ping")
async def ping(task: TaskContext) -> None:
    await task.send(message="pong")
