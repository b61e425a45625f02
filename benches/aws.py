"""Lambda's protocol: a zip's first call, and what the Runtime API adds to a warm one."""

import base64
import io
import uuid
import zipfile
from collections.abc import Callable
from statistics import median
from typing import Any

import wrk
from client import BenchmarkError, Endpoint, settle, timed
from scenarios import WARM_UP_SECONDS, Figures, first_call
from servers import REPOSITORY, Server, image, output_of
from turns import OURS, Results, Rounds, Setup, Turn

ECHOES = REPOSITORY / "testdata/echoes"
SAMPLES = 5
EVENT = b"12345"


def deploy_zip(server: Server, language: str, file: str, **fields: Any) -> Endpoint:
    """Its bytes are new to the server."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.write(ECHOES / file, file)
        archive.writestr("unique", uuid.uuid4().hex)
    deployment = {"literal": base64.b64encode(packed.getvalue()).decode()}
    made = server.api("POST", "/v2/packages", {"environment": language, "deployment": deployment})
    return server.deploy(environment=language, package=made["id"], **fields)


def first_calls(setup: Setup) -> Results:
    python = image("images/env-python")

    def from_pool(server: Server) -> Figures:
        await_pool, taken = server.add_environment("python", python), []
        for _ in range(SAMPLES):
            function = deploy_zip(server, "python", "lambda_function.py", protocol="lambda")
            await_pool()
            settle()
            taken.append(first_call(function, EVENT))
        return {"lambda_first_ms": median(taken)}

    def docker_run() -> Figures:
        """It only imports the handler and calls it. The container's removal is not timed."""
        name = f"bench-{uuid.uuid4().hex}"
        run = ["docker", "run", "--pull=never", f"--name={name}", "--entrypoint=python3"]
        run += [f"--volume={ECHOES}:/echoes:ro,z", "--workdir=/echoes", python, "-c"]
        run += ["import lambda_function; print(lambda_function.lambda_handler(12345, None))"]

        def call() -> None:
            if (answer := output_of(*run)) != EVENT.decode():
                raise BenchmarkError(f"the handler answered {answer!r}")

        try:
            return {"lambda_docker_ms": timed(call)}
        finally:
            output_of("docker", "rm", "--force", name)

    return Rounds(setup.ours.turn(from_pool), Turn(OURS, docker_run)).results(
        lambda_first_times=((OURS, "lambda_docker_ms"), (OURS, "lambda_first_ms"))
    )


def warm_calls(setup: Setup) -> Results:
    def turn(key: str, deploy: Callable[[Server], Endpoint]) -> Turn:
        def measure(server: Server) -> Figures:
            function = deploy(server)
            first_call(function, EVENT)
            wrk.finish(wrk.start(function, 1, WARM_UP_SECONDS // 2, fill="1"))
            settle()
            return {key: wrk.finish(wrk.start(function, 1, 2, fill="1")).median_ms}

        return setup.ours.turn(measure)

    def echo(protocol: str) -> Callable[[Server], Endpoint]:
        return lambda server: server.deploy(image=setup.echo, protocol=protocol)

    def handler(language: str, file: str, protocol: str) -> Callable[[Server], Endpoint]:
        def deploy(server: Server) -> Endpoint:
            server.add_environment(language, image(f"images/env-{language}"))()
            return deploy_zip(server, language, file, protocol=protocol)

        return deploy

    pairs = {
        "echo": (echo("http-stream"), echo("lambda")),
        "python": (
            handler("python", "func.py", "http-stream"),
            handler("python", "lambda_function.py", "lambda"),
        ),
        "node": (handler("node", "func.js", "http-stream"), handler("node", "index.js", "lambda")),
    }
    turns, ratios = [], {}
    for name, (as_fn, as_lambda) in pairs.items():
        under, over = f"lambda_{name}_stream_ms", f"lambda_{name}_ms"
        turns += [turn(under, as_fn), turn(over, as_lambda)]
        ratios[f"lambda_{name}_times"] = ((OURS, over), (OURS, under))
    return Rounds(*turns).results(**ratios)
