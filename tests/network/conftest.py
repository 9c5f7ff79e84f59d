import pytest
from federations import Coordinator, write_sites
from support import visits


@pytest.fixture
def coordinator(tmp_path):
    running = Coordinator(tmp_path)
    yield running
    running.close()


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    """The files of basel, bern and zurich, whose target is `readmitted`."""
    return write_sites(visits(), tmp_path_factory.mktemp("hospitals"))
