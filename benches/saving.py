"""Times `fnserver dev` from the saving of a Python file to the first answer of the new code."""

import os
import subprocess
from pathlib import Path
from statistics import median

from client import fetch, settle, timed, wait_for
from scenarios import Figures
from servers import output_of, serve


def save_to_answer(binary: Path) -> Figures:
    with serve(binary) as server:
        folder = server.home / "hello"
        output_of(server.binary, "init", "--runtime", "python", folder)
        env = os.environ | {"FN_API_URL": f"http://127.0.0.1:{server.port}"}
        quiet = subprocess.DEVNULL
        dev = subprocess.Popen([server.binary, "dev", folder], env=env, stdout=quiet, stderr=quiet)

        def answer() -> str:
            return fetch(server.port, "POST", "/invoke/default/hello").decode()

        def save(version: str) -> None:
            (folder / "func.py").write_text(f"def handler(ctx, data):\n    return {version!r}\n")
            wait_for("a save to be deployed", lambda: answer() == version, 30, pause=0.005)

        try:
            taken: list[float] = []
            for _ in range(5):
                server.await_containers(3, "parked")
                settle()
                taken.append(timed(lambda: save(f"version {len(taken)}")))
        finally:
            dev.terminate()
            dev.wait(30)
        return {"save_ms": median(taken)}
