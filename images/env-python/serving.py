"""Puts a handler behind the FDK's own HTTP server."""

import asyncio
import contextvars
import inspect
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from loading import Handler

# The FDK's timers would otherwise fire after a minute. Timeouts are the server's to enforce.
NEVER = 365 * 24 * 3600

REHEARSAL = (
    b"POST /call HTTP/1.1\r\nHost: localhost\r\nFn-Intent: httprequest\r\n"
    b"Fn-Http-H-Accept: */*\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"
)


async def serve(handler: Handler, listener: socket.socket) -> asyncio.Server:
    # Imported here because a package may bring another version of the FDK.
    from fdk import event_handler
    from fdk.async_http import app, router, server

    function = SimpleNamespace(handler=lambda: handler)
    routes = router.Router()
    routes.add("/call", frozenset({"POST"}), event_handler.event_handle(function))
    http = app.AsyncHTTPServer(name="fdk", router=routes)
    serving: asyncio.Server = await server.serve(
        http.handle_request,
        http.error_handler,
        sock=listener,
        loop=asyncio.get_running_loop(),
        run_async=True,
        request_timeout=NEVER,
        response_timeout=NEVER,
        keep_alive_timeout=NEVER,
        request_max_size=float("inf"),
    )
    return serving


async def listen(handler: Handler, path: str) -> None:
    """Makes the socket appear at `path` only once it accepts calls."""
    private = f"{path}.private"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(private)
    os.chmod(private, 0o666)
    await serve(handler, listener)
    os.symlink(os.path.basename(private), path)


async def rehearse() -> None:
    """Serves one call, so that the first real one meets no lazy import and no unread page."""
    compile("def handler(ctx, data): return f'{data}'", "rehearsal", "exec")
    listener = socket.socket(socket.AF_UNIX)
    # Linux picks an unused abstract address.
    listener.bind("")
    server = await serve(lambda ctx, data: json.dumps(json.load(data)), listener)
    reader, writer = await asyncio.open_unix_connection(listener.getsockname())
    writer.write(REHEARSAL)
    await reader.readuntil(b"{}")
    writer.close()
    server.close()


def on_threads(handler: Handler, count: int) -> Handler:
    """Keeps a handler that blocks from holding up the calls beside it."""
    if inspect.iscoroutinefunction(handler):
        return handler
    threads = ThreadPoolExecutor(count)

    async def call(ctx: Any, data: Any) -> Any:
        # The context carries the call's id to the FDK's log lines.
        context = contextvars.copy_context()
        result = await asyncio.wrap_future(threads.submit(context.run, handler, ctx, data=data))
        return await result if inspect.iscoroutine(result) else result

    return call
