import logging

from consortium.server.logs import BURST, FloodGate
from tests.processes import wait_until


def test_a_flood_is_counted_and_other_lines_pass(caplog):
    log, gate = logging.getLogger("flood"), FloodGate(window=0.5)
    log.addFilter(gate)
    for number in range(BURST + 7):
        log.warning("host %d", number)
    log.warning("something else")
    log.removeFilter(gate)
    wait_until(lambda: len(caplog.messages) == BURST + 2)
    summary = f"Left out 7 more lines like this one: host {BURST + 6}"
    assert caplog.messages[BURST:] == ["something else", summary]
