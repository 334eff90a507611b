from contextlib import ExitStack

from benchmarks.fleet import measure


def test_a_fleet_returns_after_a_restart_while_the_api_answers(tmp_path):
    """`measure` raises unless each agent answers a ping before and after, and no API call fails."""
    with ExitStack() as cleanup:
        measure(cleanup, tmp_path, tmp_path, 50)
    log = (tmp_path / "server.log").read_text()
    assert log.count("is online") == 50
    assert "WARNING" not in log and "ERROR" not in log
