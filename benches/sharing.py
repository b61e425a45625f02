"""Nodes that share PostgreSQL, which runs on the same machine with its default settings."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import wrk
from client import BenchmarkError, Endpoint, settle, timed, wait_for
from scenarios import Figures
from servers import REPOSITORY, Server, free_port, is_listening, serve
from turns import OURS, Results, Rounds, Setup, Turn

CHANGES = 50
BACKLOG = 30_000
RECORDS = 300_000


@contextmanager
def postgres() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as home:
        port = free_port()
        command = [str(REPOSITORY / "scripts/postgres"), "serve", f"{home}/data", "-p", str(port)]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for("PostgreSQL", lambda: is_listening(port))
            yield f"postgres://fn:fn@127.0.0.1:{port}/postgres?sslmode=disable"
        finally:
            process.terminate()
            process.wait(300)


def calls(setup: Setup) -> Results:
    def measure(server: Server, key: str) -> Figures:
        function = server.deploy(image=setup.echo)
        wrk.run(function, 64, 2)
        wait_for("the copy", lambda: server.metric("fn_records_to_copy") == 0)
        settle()
        one, many = wrk.run(function, 1, 3), wrk.run(function, 64, 3)
        return {f"{key}_ms": one.median_ms, f"{key}_per_second": many.per_second}

    def shared() -> Figures:
        with postgres() as url, serve(setup.ours.binary, FN_DB_URL=url) as server:
            return measure(server, "shared")

    rounds = Rounds(setup.ours.turn(lambda server: measure(server, "alone")), Turn(OURS, shared))
    return rounds.results(
        shared_times=((OURS, "shared_ms"), (OURS, "alone_ms")),
        shared_share=((OURS, "shared_per_second"), (OURS, "alone_per_second")),
    )


def spread_ms(one: Server, other: Server, echo: str) -> float:
    """From a deletion's answer until another node's calls see it. A dry run reads no SQL."""
    app = one.api("GET", f"/v2/apps/{one.create_app()}")
    function = one.deploy(app["id"], image=echo, standby=0, name="f")
    path = f"/2015-03-31/functions/{app['name']}.f/invocations"
    request = Endpoint(other.port, path).request(b"{}", "X-Amz-Invocation-Type: DryRun\r\n")

    def is_known() -> bool:
        with Endpoint(other.port, path).connect() as connection:
            connection.sendall(request)
            return connection.recv(65536).startswith(b"HTTP/1.1 204")

    wait_for("the function", is_known)
    one.delete(function)
    return timed(lambda: wait_for("the change", lambda: not is_known(), pause=0))


def two_nodes(setup: Setup) -> Results:
    binary, echo = setup.ours.binary, setup.echo
    with (
        postgres() as url,
        serve(binary, FN_DB_URL=url, FN_ASYNC_CONCURRENCY="0") as one,
        serve(binary, FN_DB_URL=url, FN_ASYNC_CONCURRENCY="0") as other,
    ):
        spreads = [spread_ms(one, other, echo) for _ in range(CHANGES)]
        function, rates = one.deploy(image=echo), []
        while one.metric("fn_async_backlog") < BACKLOG:
            rates.append(wrk.run(function, 32, 1, header="Fn-Invoke-Type: async").per_second)
        backlog = one.metric("fn_async_backlog")
        for node in (one, other):
            node.stop()
            del node.env["FN_ASYNC_CONCURRENCY"]
        began = time.perf_counter()
        for node in (one, other):
            node.start()
        wait_for("the backlog to show", lambda: one.metric("fn_async_backlog") > 0)
        wait_for("the backlog to drain", lambda: one.metric("fn_async_backlog") == 0, 600)
        drained = backlog / (time.perf_counter() - began)
        if one.api("GET", "/v2/async?state=dead")["items"]:
            raise BenchmarkError("async calls ended as dead letters")

        made, began = 0, time.perf_counter()
        while made < RECORDS:
            made += wrk.run(function, 64, 2, header="Test-Log: a line").calls
        # The gauge is set four times a second.
        time.sleep(0.5)
        wait_for("the copy", lambda: one.metric("fn_records_to_copy") == 0, 600)
        copied = made / (time.perf_counter() - began)
        settle()
        figures = {
            "spread_ms": median(spreads),
            "spread_most_ms": max(spreads),
            "shared_accepted_per_second": median(rates),
            "shared_drained_per_second": drained,
            "shared_copied_per_second": copied,
            "shared_failed_ms": search_ms(other, "status=failed"),
            "shared_text_ms": search_ms(other, "text=absent"),
        }
        return {OURS: figures}


def search_ms(server: Server, query: str) -> float:
    """To the end of a search that finds nothing, over as many requests as that takes."""
    began, cursor = time.perf_counter(), ""
    while cursor := server.api("GET", f"/v2/calls?{query}&cursor={cursor}").get("next_cursor"):
        pass
    return (time.perf_counter() - began) * 1000
