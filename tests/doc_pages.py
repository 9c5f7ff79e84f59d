"""Finds the examples in the docs, and runs them as a reader would. docs/maintainers/docs.md has the conventions."""

import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from support import TAILORFED

import tailorfed.cli

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PATIENCE = 300  # seconds

BLOCK = re.compile(
    r"^<!-- setup: (?P<setup>.+?) -->$"
    r"|^(?:<!-- not run: (?P<reason>[^\n]+) -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n(?P<code>.*?)^```$',
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    file_name: str | None = None
    reason_not_run: str | None = None

    @property
    def runs(self):
        return self.reason_not_run is None and (self.language in ("sh", "python") or self.file_name is not None)


def examples_of(page):
    examples = []
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        if block["setup"]:
            examples.append(Example("sh", block["setup"]))
        else:
            examples.append(Example(block["language"], block["code"], block["title"], block["reason"]))
    return examples


def commands_of(example):
    """The command lines of a shell example, without the prompts and output of a `console` one."""
    lines = example.code.replace("\\\n", " ").splitlines()
    if example.language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if line.strip()]


class Reader:
    """Follows a page in the current folder. Commands run in this process, except those that keep running."""

    def __init__(self, rounds=None):
        self.rounds = rounds
        self.variables = {"__name__": "example"}
        self.processes = []
        self.members = []

    def follow(self, example):
        if example.file_name:
            Path(example.file_name).write_text(example.code, encoding="utf-8")
        elif example.language == "python":
            exec(compile(example.code, "<example>", "exec", dont_inherit=True), self.variables)
        else:
            for line in commands_of(example):
                self.type(line)

    def close(self):
        for process in self.processes:
            process.kill()
            process.communicate()

    def type(self, line):
        print(f"$ {line}")
        line = re.sub(r"\$\(cat (\S+)\)", lambda name: Path(name[1]).read_text().strip(), line)
        words = shlex.split(line, comments=True)
        if ">" in words:
            with Path(words[-1]).open("w", encoding="utf-8") as file, redirect_stdout(file):
                self.execute(words[:-2])
        else:
            self.execute(words)

    def execute(self, words):
        match words:
            case ["cd", folder]:
                os.chdir(folder)
            case ["python", script, *arguments]:
                call_with_arguments(lambda: runpy.run_path(script, run_name="__main__"), [script, *arguments])
            case ["tailorfed", "serve", *_]:
                self.start([*words[1:], "--listen", free_address()], until="console are at")
            case ["tailorfed", "join", *_]:
                self.members.append(self.start(words[1:], until=" is in "))
            case ["tailorfed", "team", "create", *_]:
                call_with_arguments(tailorfed.cli.main, [*words, "--rounds", "5"])
            case ["tailorfed", "run", *_] if self.rounds and "--rounds" not in words:
                call_with_arguments(tailorfed.cli.main, [*words, "--rounds", str(self.rounds)])
            case ["tailorfed", *_]:
                call_with_arguments(tailorfed.cli.main, words)
            case _:
                subprocess.run(words, check=True)
        if "--wait" in words:
            for member in self.members:
                assert member.wait(PATIENCE) == 0

    def start(self, arguments, until):
        """Starts a command in a terminal of its own, answers yes to its question, and waits until it says `until`."""
        log = Path(f"terminal-{len(self.processes)}.log")
        with log.open("w") as output:
            process = subprocess.Popen([*TAILORFED, *arguments], stdin=subprocess.PIPE, stdout=output, stderr=output)
        self.processes.append(process)
        os.write(process.stdin.fileno(), b"y\n")
        deadline = time.monotonic() + PATIENCE
        while until not in log.read_text(encoding="utf-8"):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text(encoding="utf-8")
            time.sleep(0.1)
        return process


def call_with_arguments(main, arguments):
    with mock.patch.object(sys, "argv", arguments):
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, f"{shlex.join(arguments)} exited with {stop.code}"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"
