"""Runs what most users do, through the installed command: train, predict, export, stream, and a team of three.

It needs nothing but tailorfed and its extras, so that `make test-lowest` can run it on the oldest libraries.
"""

import io
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

TAILORFED = [sys.executable, "-m", "tailorfed"]
SITES = ("basel", "bern", "zurich")
TABLE = "--client hospital --target readmitted"
PATIENCE = 900  # seconds


def tailorfed(command: str) -> str:
    print(f"tailorfed {command}", flush=True)
    done = subprocess.run([*TAILORFED, *command.split()], capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def start(stack: ExitStack, command: str) -> subprocess.Popen[str]:
    process = subprocess.Popen(
        [*TAILORFED, *command.split()], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def wait_for(process: subprocess.Popen[str], words: str) -> None:
    lines = []
    for line in process.stdout or ():
        if words in line:
            return
        lines.append(line)
    sys.exit("".join(lines))


def write_tables() -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"hospital": random.choice(SITES, 750), "age": random.normal(60, 12, 750).round(1)})
    rows["ward"] = random.choice(["heart", "lung", "skin"], 750)
    risk = (rows.age - 60) / 12 + (rows.ward == "lung") + 0.3 * random.normal(size=750)
    rows["readmitted"] = np.where(risk > 0.3, "yes", "no")
    rows.to_csv("visits.csv", index=False)
    rows.to_excel("visits.xlsx", index=False)
    rows.assign(hour=range(750)).to_parquet("hours.parquet")
    for site in SITES:
        rows[rows.hospital == site].drop(columns="hospital").to_csv(f"{site}.csv", index=False)
    return rows


def check_predictions(output: str, rows: pd.DataFrame) -> None:
    accuracy = np.mean(pd.read_csv(io.StringIO(output)).prediction.to_numpy() == rows.readmitted.to_numpy())
    if accuracy < 0.8:
        sys.exit(f"Only {accuracy:.0%} of the predictions are right.")


def simulate(rows: pd.DataFrame) -> None:
    tailorfed("run --help")
    tailorfed(f"run visits.csv {TABLE} --rounds 8 --out auto")
    tailorfed("resume auto --rounds 10")
    check_predictions(tailorfed("predict auto visits.xlsx"), rows)
    for form in ("onnx", "torch"):
        tailorfed(f"export auto --client bern --format {form} --out {form}")
        output = subprocess.check_output([sys.executable, f"{form}/predict.py", "bern.csv"], text=True)
        check_predictions(output, rows[rows.hospital == "bern"])
    tailorfed(f"run visits.csv {TABLE} --method fedavg --no-baselines --rounds 2 --encrypt --out encrypted")
    tailorfed(f"run visits.csv {TABLE} --method fedavg --no-baselines --rounds 2 --dp-epsilon 8 --out noisy")
    tailorfed(f"stream hours.parquet {TABLE} --time hour --method fedavg --out stream")


def train_as_a_team(rows: pd.DataFrame) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ExitStack() as stack:
        wait_for(start(stack, f"serve home --listen 127.0.0.1:{port}"), "console are at")
        tailorfed("team create study --target readmitted --method fedavg --rounds 5 --home home")
        members = []
        for site in SITES:
            said = tailorfed(f"team invite study {site} --home home")
            invitation = next(word for word in said.split() if word.startswith("tailorfed1."))
            members.append(start(stack, f"join {invitation} {site}.csv --out {site} --yes"))
        for member in members:
            wait_for(member, " is in study")
        tailorfed("team start study --home home")
        for member in members:
            output, _ = member.communicate(timeout=PATIENCE)
            if member.returncode:
                sys.exit(output)
    check_predictions(tailorfed("predict bern bern.csv"), rows[rows.hospital == "bern"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        table = write_tables()
        simulate(table)
        train_as_a_team(table)
        os.chdir(Path.home())
    print("The main job works.")
