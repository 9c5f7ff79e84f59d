import pytest

import tailorfed


@pytest.mark.parametrize("name", tailorfed.__all__)
def test_each_public_name_can_be_imported(name):
    """They are imported on first use, from modules that are named in strings, so no linter sees a stale one."""
    assert getattr(tailorfed, name).__name__.rpartition(".")[2] == name
