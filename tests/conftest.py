import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def build():
    """The build folder under test, configured with -DFOVEA_TESTS=ON."""
    return Path(os.environ.get("FOVEA_BUILD", ROOT / "build")).resolve()
