"""The routes for accounts: an admin's for all of them, and everyone's for their own."""

from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from tailorfed.errors import InputError
from tailorfed.network.coordinator.console import shapes
from tailorfed.network.coordinator.console.authentication import account_router, authentication_of, needs
from tailorfed.network.coordinator.records import accounts
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.guards import bearer
from tailorfed.network.protocol import ROOT


def users_router(home: Home) -> APIRouter:
    router = account_router(home, prefix=f"{ROOT}/users", tags=["accounts"], responses=shapes.REFUSED)

    @router.get("", summary="List the accounts", response_model=list[shapes.AccountStatus])
    def list_users() -> Any:
        return [accounts.describe_account(home, account) for account in accounts.all_accounts(home)]

    @router.post("", summary="Add an account, with a random password", status_code=201)
    def add_user(asked: shapes.NewAccount, request: Request) -> shapes.NewPassword:
        password = accounts.new_password()
        account = accounts.add_account(home, asked.name, asked.role, password, request.state.actor)
        return shapes.NewPassword(name=account.name, password=password)

    @router.put("/{name}/role", summary="Change an account's role", status_code=204)
    def change_role(name: str, asked: shapes.NewRole, request: Request) -> None:
        accounts.set_role(home, accounts.account_named(home, name), asked.role, request.state.actor)

    @router.post("/{name}/password", summary="Give an account a random password, and end its sessions and tokens")
    def reset_password(name: str, request: Request) -> shapes.NewPassword:
        account = accounts.account_named(home, name)
        password = accounts.new_password()
        accounts.set_password(home, account, password, request.state.actor)
        return shapes.NewPassword(name=account.name, password=password)

    @router.delete("/{name}", summary="Remove an account", status_code=204)
    def remove_user(name: str, request: Request) -> None:
        accounts.remove_account(home, accounts.account_named(home, name), request.state.actor)

    return router


def own_account_router(home: Home) -> APIRouter:
    router = account_router(home, prefix="/console/account", include_in_schema=False)
    authentication = authentication_of(home)
    by_hand = [Depends(_refuse_scripts)]

    @router.get("")
    @needs("viewer")
    def read_account(request: Request) -> dict[str, Any]:
        account = request.state.account
        return accounts.describe_account(home, account) | {"has_password_file": account.password is None}

    @router.post("/password", dependencies=by_hand)
    @needs("viewer")
    def change_password(asked: shapes.PasswordChange, request: Request) -> Response:
        """Ends the account's other sessions."""
        account = authentication.check_password(request, request.state.account.name, asked.present)
        if account is None:
            raise InputError("That is not your present password.")
        accounts.set_password(home, account, asked.new, request.state.actor, keeps_tokens=True)
        response = Response(status_code=204)
        authentication.sign_in(request, response, account.name, asked.new)
        return response

    @router.post("/tokens", status_code=201, dependencies=by_hand)
    @needs("viewer")
    def add_token(asked: shapes.TokenRequest, request: Request) -> dict[str, str]:
        return {"token": accounts.add_token(home, request.state.account, asked.label, asked.days, request.state.actor)}

    @router.delete("/tokens/{label}", status_code=204)
    @needs("viewer")
    def revoke_token(label: str, request: Request) -> None:
        accounts.revoke_token(home, request.state.account, label, request.state.actor)

    return router


def _refuse_scripts(request: Request) -> None:
    """Otherwise a token could make another, and so outlast its expiry or its revocation."""
    if bearer(request):
        raise HTTPException(403, "A token cannot do this. Sign in to the console.")
