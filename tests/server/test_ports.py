import pytest

from consortium.server.ports import warn_if_out_of_reach
from consortium.support.addresses import parse_address


@pytest.mark.parametrize(
    ("listening", "advertised", "warns"),
    [
        ("127.0.0.1:7441", "fleet.test:7441", True),
        ("[::1]:7441", "10.0.0.5:7441", True),
        ("127.0.0.1:7441", "localhost:9000", False),
        ("0.0.0.0:7441", "fleet.test:7441", False),
    ],
)
def test_advertising_a_port_that_only_loopback_reaches(caplog, listening, advertised, warns):
    warn_if_out_of_reach(parse_address(listening), [parse_address(advertised)])
    assert ("--agent-listen 0.0.0.0:7441" in caplog.text) == warns
