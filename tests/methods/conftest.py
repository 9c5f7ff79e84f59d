import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, threads only wait for one another."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def any_cell_size(monkeypatch):
    """For tests of a paper's formula on a handful of rows, most of which the small-cell rule would hold back."""
    monkeypatch.setattr("tailorfed.core.contract.people.FEWEST_PEOPLE", 1)
