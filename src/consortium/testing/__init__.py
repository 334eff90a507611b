"""Test a capability and its handler on a real server and agent, inside the test's process."""

from consortium.server.settings import Limits
from consortium.testing.cutting import Cut
from consortium.testing.harness import Harness, run_capability

__all__ = ["Cut", "Harness", "Limits", "run_capability"]
