from consortium.protocol.messages import Ending
from consortium.protocol.states import MOVES, TaskState


def test_only_three_states_are_not_final():
    unfinished = [state for state in TaskState if not state.is_final]
    assert unfinished == ["awaiting_approval", "queued", "running"]


def test_a_task_that_has_started_can_only_end():
    assert all(state.is_final for state in MOVES[TaskState.RUNNING])
    assert TaskState.EXPIRED not in MOVES[TaskState.RUNNING]


def test_nothing_runs_without_leaving_approval_first():
    assert not {"running", "succeeded", "failed"} & MOVES[TaskState.AWAITING_APPROVAL]


def test_every_final_state_can_be_reached():
    assert {state for state in TaskState if state.is_final} <= set().union(*MOVES.values())


def test_each_way_that_a_handler_is_stopped_is_a_legal_end():
    assert {TaskState(each) for each in set(Ending) - {"finished"}} <= MOVES[TaskState.RUNNING]
