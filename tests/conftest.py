import os
import shutil
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def need(present, reason):
    """Skip without something that a bare clone lacks; under CI, where it must be there, fail."""
    if present:
        return
    if os.environ.get("TAILORFED_CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    need(SHARED_DATA.is_dir(), "needs the public data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def fashion_mnist():
    need(FASHION_MNIST.is_dir(), "needs Debian's package dataset-fashion-mnist")
    return FASHION_MNIST


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "needs Chromium on PATH")
    return path
