"""The coordinator's web console, and the admin API under it. Importing it loads neither PyTorch nor pandas."""

from fastapi import APIRouter

from tailorfed.network.coordinator.console.account_routes import own_account_router, users_router
from tailorfed.network.coordinator.console.admin import admin_router
from tailorfed.network.coordinator.console.pages import pages_router, sign_in_router
from tailorfed.network.coordinator.console.training_routes import trainings_router
from tailorfed.network.coordinator.records.home import Home

__all__ = ["console_router"]


def console_router(home: Home) -> APIRouter:
    router = APIRouter()
    for part in (sign_in_router, pages_router, admin_router, trainings_router, users_router, own_account_router):
        router.include_router(part(home))
    return router
