import os
import shutil

import pytest


@pytest.fixture
def tool():
    """Finds a program of the system. Without it the test is skipped, except in CI."""

    def find(name):
        if not (path := shutil.which(name)):
            end = pytest.fail if os.environ.get("CONSORTIUM_TEST_DEPLOY") else pytest.skip
            end(f"this test needs {name} on the PATH")
        return path

    return find
