"""Runs a handler or a web app, doing before release all that does not need the function."""

import asyncio
import gc
import os
import select
import sys
import time
from typing import BinaryIO

import aws
import loading
import serving
import stopping
import web
import workers
from fnserver_site import RELEASED

CONTAINER = "/.fnserver"
# The interpreter, the linker, the FDK and AWS's runtime read these once, as they start.
STARTUP_VARIABLES = ("PYTHON", "LD_", "LANG", "LC_", "FDK_DEBUG", "FN_LOGFRAME_") + aws.SETTINGS
# A container that was made for a waiting call is released sooner than this.
UNWANTED_AFTER_SECONDS = 0.1


def import_ahead_until_released(release: BinaryIO) -> None:
    """Only Lambda's handlers or web apps need these, so nothing waits for them all."""
    patience = UNWANTED_AFTER_SECONDS
    steps = [(aws.import_module, module) for module in aws.MODULES]
    steps += [(web.import_server_module, module) for module in web.SERVER_MODULES]
    for step, module in steps:
        if select.select([release], [], [], patience)[0]:
            break
        step(module)
        gc.freeze()
        patience = 0


def park(home: str = CONTAINER) -> dict[str, str]:
    """Waits for the release of the container or of a worker, and returns its variables."""
    with open(f"{home}/release", "rb", buffering=0) as release:
        with open(f"{home}/events", "wb", buffering=0) as events:
            events.write(b"workers fork\nparked\n" if home == CONTAINER else b"parked\n")
        if home == CONTAINER:
            import_ahead_until_released(release)
        message = release.readall()
    if not message.endswith(b"\0\0"):
        sys.exit("The server went away before it released this container.")
    entries = (os.fsdecode(entry).partition("=") for entry in message[:-2].split(b"\0"))
    return {name: value for name, _, value in entries if name}


def adopt(variables: dict[str, str]) -> None:
    changed = [name for name, value in variables.items() if os.environ.get(name) != value]
    os.environ.update(variables)
    if any(name.startswith(STARTUP_VARIABLES) for name in changed):
        os.execv(sys.executable, [*sys.orig_argv, RELEASED])
    if "TZ" in changed:
        time.tzset()


async def load_handler(directory: str, name: str) -> loading.Handler:
    # Inside the running loop, which is where the FDK would import it.
    handler = loading.load(directory, name)
    if kind := web.kind_of(handler):
        sys.exit(f"The handler is {kind.value}. To serve it, write `protocol: http` in func.yaml.")
    return handler


async def serve_handler(handler: loading.Handler, concurrency: int) -> None:
    stopped = asyncio.Event()
    loop = asyncio.get_running_loop()
    if not stopping.is_handled():
        stopping.on_sigterm(lambda: loop.call_soon_threadsafe(stopped.set))
    await serving.listen(handler, concurrency, os.environ["FN_LISTENER"].removeprefix("unix:"))
    await stopped.wait()


def main() -> None:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    if RELEASED not in sys.argv:
        loop.run_until_complete(serving.rehearse())
        # Later collections need not visit what was imported ahead.
        gc.freeze()
        adopt(park())
    directory, name = os.environ["FN_PACKAGE_DIR"], os.environ.get("FN_HANDLER", "")
    concurrency = int(os.environ.get("FN_CONCURRENCY", "1"))
    preloads = workers.are_wanted() and os.environ["FN_PRELOAD"] == "true"
    handler = None
    as_lambda = aws.Runtime(directory, name, preloads) if aws.is_wanted() else None
    if preloads and not as_lambda:
        handler = loop.run_until_complete(load_handler(directory, name))
    if workers.are_wanted():
        workers.fork_on_demand(park)
        # The old loop's descriptors are shared with every other worker.
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
    try:
        if as_lambda:
            as_lambda.serve()
        elif "FN_LISTENER" in os.environ:
            if handler is None:
                handler = loop.run_until_complete(load_handler(directory, name))
            loop.run_until_complete(serve_handler(handler, concurrency))
        else:
            servers = web.Servers(loop, int(os.environ["PORT"]), concurrency)
            servers.serve(loading.load(directory, name))
    finally:
        stopping.end_tasks(loop)


if __name__ == "__main__":
    main()
