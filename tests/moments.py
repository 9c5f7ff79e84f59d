"""Preludes that let a test act at an exact moment of a real process, or give it another environment."""

import os
import signal


def coordinator_dies_after(rounds, marks):
    """Once after each of these rounds is committed. `marks` is a folder."""
    from tailorfed.network.coordinator.campaign import Campaign

    commit = Campaign.commit

    def dying(campaign, *given):
        commit(campaign, *given)
        mark = marks / f"died-after-{campaign.progress.round}"
        if campaign.progress.round in rounds and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    Campaign.commit = dying


def set_environment(**variables):
    os.environ.update(variables)
