"""Load from wrk, with every failed call counted."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from client import BODY, BenchmarkError, Endpoint

SCRIPT = Path(__file__).with_name("wrk.lua")


@dataclass(frozen=True)
class Load:
    calls: int
    per_second: float
    median_ms: float
    p99_ms: float


def start(
    endpoint: Endpoint,
    connections: int,
    seconds: int,
    body_bytes: int = len(BODY),
    header: str = "",
    pause_ms: int = 0,
    fill: str = "x",
) -> subprocess.Popen[str]:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"-s{SCRIPT}"]
    command += ["-H", header] if header else []
    command += [endpoint.url, "--", str(body_bytes), str(pause_ms), fill]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def finish(process: subprocess.Popen[str]) -> Load:
    output = process.communicate()[0]
    if process.returncode != 0:
        raise BenchmarkError(f"wrk failed: {output}")
    summary = json.loads(output.splitlines()[-1])
    if summary.pop("failed") or not summary["calls"]:
        raise BenchmarkError(f"calls failed under load: {output}")
    return Load(**summary)


def run(
    endpoint: Endpoint,
    connections: int,
    seconds: int,
    body_bytes: int = len(BODY),
    header: str = "",
) -> Load:
    return finish(start(endpoint, connections, seconds, body_bytes, header))
