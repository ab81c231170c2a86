"""Real data, which lies beside the checkout where it is available."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_data(name):
    """The path of a real data set. Skips the calling test without it."""
    if not (ROOT / name).exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return ROOT / name
