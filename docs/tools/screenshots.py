"""Runs the tutorial's commands, prints their output, and takes its screenshots again. It needs Chromium on PATH.

python docs/tools/screenshots.py
"""

from __future__ import annotations

import io
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
IMAGES = ROOT / "docs" / "tutorial" / "images"
TAILORFED = [sys.executable, "-m", "tailorfed"]
MEMBERS = ("basel", "bern", "zurich")
WIDTH = 1000
PATIENCE_MS = 600_000


def tailorfed(command: str) -> str:
    output = subprocess.check_output([*TAILORFED, *command.split()], text=True)
    print(output)
    return output


def start(stack: ExitStack, command: str) -> subprocess.Popen[bytes]:
    process = stack.enter_context(subprocess.Popen([*TAILORFED, *command.split()]))
    stack.callback(process.kill)
    return process


def save(page: Page, name: str, first: str, last: str) -> None:
    """Saves the page from the top of one element to the bottom of another, with few colours to keep the file small."""
    page.locator(last).last.scroll_into_view_if_needed()
    page.wait_for_timeout(1000)  # charts are drawn when they come into view
    top = page.locator(first).first.evaluate("element => element.getBoundingClientRect().top + scrollY")
    bottom = page.locator(last).last.evaluate("element => element.getBoundingClientRect().bottom + scrollY")
    top = max(top - 12, 0)
    picture = page.screenshot(full_page=True, clip={"x": 0, "y": top, "width": WIDTH, "height": bottom - top + 12})
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    image.quantize(128, method=Image.Quantize.FASTOCTREE).save(IMAGES / f"{name}.png", optimize=True)


def report(page: Page) -> None:
    tailorfed("run visits.csv --client hospital --target readmitted --out runs/visits")
    tailorfed("predict runs/visits new-visits.csv")
    page.goto(Path("runs/visits/report.html").resolve().as_uri())
    save(page, "report-verdict", "header", "#methods")
    save(page, "report-clients", "#clients", "#clients")


def team(page: Page) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with ExitStack() as stack:
        serve = [*TAILORFED, "serve", "home", "--listen", address]
        coordinator = stack.enter_context(subprocess.Popen(serve, stderr=subprocess.PIPE, text=True))
        stack.callback(coordinator.kill)
        for line in coordinator.stderr:
            print(line, end="")
            if "console are at" in line:
                break
        tailorfed("team create visits --home home --target readmitted --method ditto")
        members = []
        for name in MEMBERS:
            invitation = tailorfed(f"team invite visits {name} --home home")
            members.append(start(stack, f"join {invitation} sites/{name}.csv --out {name} --yes"))

        page.goto(f"https://{address}/#/teams/1")
        page.get_by_label("Password").fill(Path("home/console-password").read_text().strip())
        page.keyboard.press("Enter")
        online = page.get_by_role("table", name="Members").locator("tbody tr").filter(has_text="online")
        expect(online).to_have_count(len(MEMBERS), timeout=PATIENCE_MS)
        save(page, "console-waiting", "body", "table[aria-label=Members]")

        tailorfed("team start visits --home home --wait")
        for member in members:
            member.wait()
        expect(page.get_by_role("columnheader", name="Verdict")).to_be_visible(timeout=PATIENCE_MS)
        save(page, "console-finished", "body", "table[aria-label=Gains]")


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), sync_playwright() as playwright:
        subprocess.run([sys.executable, ROOT / "examples" / "make_sites.py"], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, ignore_https_errors=True)
        report(page)
        team(page)


if __name__ == "__main__":
    main()
