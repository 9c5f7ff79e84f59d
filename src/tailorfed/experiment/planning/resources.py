"""What a simulated run or stream uses beside its data: device profiles, public rows and Ray."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailorfed.core.contract.method import Method
from tailorfed.core.planning.profiles import PRESETS, Profile, load_profiles
from tailorfed.errors import InputError
from tailorfed.experiment.planning.plans import check_timing, schedule_for
from tailorfed.experiment.settings.options import MachineOptions
from tailorfed.experiment.settings.settings import Settings
from tailorfed.user_code.importing import IN_MEMORY


def device_profiles(
    settings: Settings, methods: Sequence[Method], clients: Sequence[str], seed: int
) -> tuple[Profile, ...] | None:
    """Returns each client's device, or None without a clock. If one method needs a clock all get it, to compare."""
    check_timing(settings, methods, len(clients))
    if settings.scheduling.profiles is not None:
        return load_profiles(settings.scheduling.profiles, clients, seed)
    if any(schedule_for(settings, method) for method in methods):
        return load_profiles("equal", clients, seed)
    return None


def name_of_profiles(profiles: Any) -> Any:
    """Returns the option `profiles` as a run folder stores it, where a file's path is absolute."""
    if isinstance(profiles, str | Path) and profiles not in PRESETS:
        return _absolute(profiles)
    return profiles


def name_of_public(public: Any) -> str | None:
    """Returns what a run folder stores of the public rows: their absolute path, or that they came from memory."""
    if public is None:
        return None
    if isinstance(public, str | Path):
        return _absolute(public)
    return IN_MEMORY + type(public).__name__


def check_runtime(machine: MachineOptions) -> None:
    """Refuses Ray's options where clients do not run on Ray."""
    if machine.runtime != "ray" and (machine.ray_address is not None or machine.ray_workers):
        option = "--ray-workers" if machine.ray_workers else "--ray-address"
        raise InputError(f"{option} is given, but clients do not run on Ray. Add --runtime ray, or leave it out.")


def _absolute(name: str | Path) -> str:
    return str(Path(name).resolve() if Path(name).exists() else name)
