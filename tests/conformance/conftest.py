import os

import pytest

from tests.conformance.tools import FOLDER


@pytest.fixture(autouse=True)
def installed_tools():
    if not (FOLDER / ".installed").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run scripts/conformance-tools.sh first")
