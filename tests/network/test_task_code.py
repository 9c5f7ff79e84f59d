import pytest

from tailorfed.core.planning.refusals import ConflictError
from tailorfed.network.task import TeamTask
from tailorfed.network.task_code import task_methods


def test_every_side_refuses_a_task_whose_method_pools_rows():
    assert list(task_methods(TeamTask(methods={"a": {"name": "fedamp"}}), {})) == ["a"]
    with pytest.raises(ConflictError, match="centralized cannot run in a real team: it needs all rows in one place"):
        task_methods(TeamTask(methods={"a": {"name": "centralized"}}), {})
