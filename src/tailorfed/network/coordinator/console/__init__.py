"""The coordinator's web console, and the admin API under it. Importing it loads neither PyTorch nor pandas."""

from fastapi import APIRouter

from tailorfed.network.coordinator.console.admin import admin_router
from tailorfed.network.coordinator.console.authentication import require_admin
from tailorfed.network.coordinator.console.pages import pages_router, sign_in_router
from tailorfed.network.coordinator.records.home import Home

__all__ = ["console_router", "require_admin"]


def console_router(home: Home) -> APIRouter:
    router = APIRouter()
    for part in (sign_in_router, pages_router, admin_router):
        router.include_router(part(home))
    return router
