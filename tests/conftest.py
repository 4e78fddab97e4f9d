import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public benchmark records."""
    if not os.environ.get("STREAMGP_DATA"):
        pytest.skip("STREAMGP_DATA is not set")
    return Path(os.environ["STREAMGP_DATA"]).resolve()
