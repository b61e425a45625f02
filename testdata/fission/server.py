"""Loads a function when it is told to, as Fission's servers do. A function is given the request."""

import importlib
import json
import runpy
import sys
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

function: Callable[[BaseHTTPRequestHandler], object] | None = None


def load(path: Path, entrypoint: str) -> None:
    global function
    module, _, name = (entrypoint or "main.main").rpartition(".")
    sys.path.append(str(path))
    names = vars(importlib.import_module(module)) if path.is_dir() else runpy.run_path(str(path))
    function = names[name]
    # What the Python server and the binary one each write as they load.
    Path("/userfunc/state.json").write_text("{}")
    Path("/bin/userfunc").write_text("a copy")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.path == "/specialize":
                load(Path("/userfunc/user"), "")
            elif self.path == "/v2/specialize":
                order = json.loads(body)
                load(Path(order["filepath"]), order["functionName"])
            elif function:
                return self.reply(200, json.dumps(function(self)))
        except Exception as error:
            print(repr(error), file=sys.stderr)
            return self.reply(500, "<!doctype html>")
        self.reply(202 if function else 500, "")

    do_GET = do_POST

    def reply(self, status: int, text: str) -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(text.encode())


HTTPServer(("0.0.0.0", 8888), Handler).serve_forever()
