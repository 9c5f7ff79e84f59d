"""The coordinator's web console, and the admin API under it. Importing it loads neither PyTorch nor pandas."""

from fastapi import APIRouter

from tailorfed.network.console.door import require_admin
from tailorfed.network.coordinator.home import Home

__all__ = ["console_router", "require_admin"]


def console_router(home: Home) -> APIRouter:
    return APIRouter()
