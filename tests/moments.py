"""Preludes that let a test act at an exact moment of a real process, or give it another environment."""

import os
import signal


def coordinator_dies_after(rounds, marks):
    """Once after each of these rounds is committed. `marks` is a folder."""
    from tailorfed.network.coordinator.training.store import TeamStore

    commit = TeamStore.commit

    def dying(store, *given):
        commit(store, *given)
        mark = marks / f"died-after-{store.progress.run.round}"
        if store.progress.run.round in rounds and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    TeamStore.commit = dying


def set_environment(**variables):
    os.environ.update(variables)
