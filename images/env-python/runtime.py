"""Runs an Fn handler on the stock FDK, doing before release all that does not need the function."""

import asyncio
import gc
import os
import signal
import sys
import time

import loading
import serving

# The interpreter, the linker and the FDK read these once, as they start.
STARTUP_VARIABLES = ("PYTHON", "LD_", "LANG", "LC_", "FDK_DEBUG", "FN_LOGFRAME_")
RELEASED = "--released"


def park() -> dict[str, str]:
    """Waits for a function, and returns its variables."""
    with open("/.fnserver/release", "rb", buffering=0) as release:
        with open("/.fnserver/events", "wb", buffering=0) as events:
            events.write(b"parked\n")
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


async def main() -> None:
    stopped = asyncio.Event()
    if RELEASED not in sys.argv:
        await serving.rehearse()
        # Later collections need not visit what was imported ahead.
        gc.freeze()
        adopt(park())
    # Inside the running loop, which is where the FDK would import it.
    handler = loading.load(os.environ["FN_PACKAGE_DIR"], os.environ.get("FN_HANDLER", ""))
    concurrency = int(os.environ.get("FN_CONCURRENCY", "1"))
    if concurrency > 1:
        handler = serving.on_threads(handler, concurrency)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    await serving.listen(handler, os.environ["FN_LISTENER"].removeprefix("unix:"))
    await stopped.wait()


if __name__ == "__main__":
    asyncio.run(main())
