"""Fills the async queue while nothing may run, then times a restarted server as it drains."""

import time
from pathlib import Path

import wrk
from client import BenchmarkError, wait_for
from scenarios import Figures
from servers import serve

CALLS = 100_000


def drain(binary: Path, echo: str) -> Figures:
    with serve(binary, FN_ASYNC_CONCURRENCY="0") as server:
        function = server.deploy(image=echo)
        while server.metric("fn_async_backlog") < CALLS:
            wrk.run(function, 32, 1, header="Fn-Invoke-Type: async")
        backlog = server.metric("fn_async_backlog")
        server.stop()
        del server.env["FN_ASYNC_CONCURRENCY"]

        began = time.perf_counter()
        server.start()
        wait_for("a tenth", lambda: 0 < server.metric("fn_async_backlog") < 0.9 * backlog)
        early = server.memory_mib("VmHWM")
        wait_for("the backlog to drain", lambda: server.metric("fn_async_backlog") == 0, 600)
        took = time.perf_counter() - began
        if server.api("GET", "/v2/async?state=dead")["items"]:
            raise BenchmarkError("async calls ended as dead letters")
        return {
            "backlog_per_second": backlog / took,
            "backlog_early_mib": early,
            "backlog_peak_mib": server.memory_mib("VmHWM"),
        }
