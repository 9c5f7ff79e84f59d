"""`tailorfed user`: the console's accounts. These work on the coordinator's home, whether it is running or not."""

from __future__ import annotations

import getpass
import json as json_format
import sys
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tailorfed.cli.sites import say
from tailorfed.cli.teams import HomeFolder, Json, actor

if TYPE_CHECKING:
    from pathlib import Path

    from tailorfed.network.coordinator.records.accounts import Account
    from tailorfed.network.coordinator.records.home import Home


class Role(StrEnum):
    admin = "admin"
    organizer = "organizer"
    viewer = "viewer"


app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage the console's accounts, and their tokens.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The account's name")]
Label = Annotated[str, typer.Option(metavar="TEXT", help="Tells the account's tokens apart, in the audit log too")]
RoleOption = Annotated[
    Role, typer.Option(help="A viewer reads, an organizer also runs teams, an admin also deletes and manages accounts")
]
FromStdin = Annotated[bool, typer.Option("--password-stdin", help="Read the password; by default one is made up")]


def _open(home: Path, name: str) -> tuple[Home, Account]:
    from tailorfed.network.coordinator.records.accounts import account_named
    from tailorfed.network.coordinator.records.home import Home

    opened = Home(home)
    return opened, account_named(opened, name)


def _password(from_stdin: bool) -> str:
    from tailorfed.network.coordinator.records.accounts import new_password

    if not from_stdin:
        return new_password()
    return getpass.getpass() if sys.stdin.isatty() else sys.stdin.readline()


def _hand_over(password: str, from_stdin: bool) -> None:
    if not from_stdin:
        say("This is its password, which is shown only now. Send it privately; it can be changed in the console.")
        print(password)


@app.command()
def add(name: Name, home: HomeFolder, role: RoleOption, password_stdin: FromStdin = False) -> None:
    """Add an account, and print its password."""
    from tailorfed.network.coordinator.records.accounts import add_account
    from tailorfed.network.coordinator.records.home import Home

    password = _password(password_stdin)
    account = add_account(Home(home, create=True), name, role.value, password, actor())
    say(f"Added {account.name}, as {account.role}.")
    _hand_over(password, password_stdin)


@app.command()
def remove(name: Name, home: HomeFolder) -> None:
    """Remove an account. Its sessions and tokens end at once."""
    from tailorfed.network.coordinator.records.accounts import remove_account

    remove_account(*_open(home, name), actor())
    say(f"Removed {name}.")


@app.command("list")
def list_accounts(home: HomeFolder, json: Json = False) -> None:
    """Show the accounts, with their roles and tokens."""
    from tailorfed.network.coordinator.records.accounts import all_accounts, describe_account
    from tailorfed.network.coordinator.records.home import Home

    opened = Home(home)
    found = [describe_account(opened, account) for account in all_accounts(opened)]
    if json:
        print(json_format.dumps(found, indent=1))
        return
    width = max(len(account["name"]) for account in found)
    for account in found:
        tokens = ", ".join(map(_token_in_words, account["tokens"]))
        print(f"{account['name']:<{width}}  {account['role']:<9}  {tokens and f'tokens: {tokens}'}".rstrip())


def _token_in_words(token: dict[str, Any]) -> str:
    if token["expires"] is None:
        return str(token["label"])
    return f"{token['label']} (until {time.strftime('%Y-%m-%d', time.gmtime(token['expires']))})"


@app.command("role")
def change_role(name: Name, home: HomeFolder, role: RoleOption) -> None:
    """Change an account's role."""
    from tailorfed.network.coordinator.records.accounts import set_role

    set_role(*_open(home, name), role.value, actor())
    say(f"{name} has the role {role.value} now.")


@app.command("password")
def reset_password(name: Name, home: HomeFolder, password_stdin: FromStdin = False) -> None:
    """Give an account a new password, and print it. Its sessions and tokens end."""
    from tailorfed.network.coordinator.records.accounts import set_password

    opened, account = _open(home, name)
    password = _password(password_stdin)
    set_password(opened, account, password, actor())
    say(f"{account.name} has a new password, and its sessions and tokens have ended.")
    _hand_over(password, password_stdin)


@app.command()
def token(
    name: Name,
    home: HomeFolder,
    label: Label = "script",
    days: Annotated[float | None, typer.Option(help="How long it lasts; by default until it is revoked")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="End the token of this label instead")] = False,
) -> None:
    """Print a token, with which a script acts as this account."""
    from tailorfed.network.coordinator.records.accounts import add_token, revoke_token

    if revoke:
        revoke_token(*_open(home, name), label, actor())
        say(f"The token {label} of {name} has ended.")
    else:
        print(add_token(*_open(home, name), label, days, actor()))
