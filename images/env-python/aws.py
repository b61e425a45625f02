"""Runs a handler that was written for AWS Lambda, under AWS's own runtime, `awslambdaric`."""

import contextlib
import importlib
import logging
import os
import socket
import sys
from types import ModuleType

import loading

# The runtime and boto3, which come after the package's own modules, as on Lambda.
FOLDER = "/opt/fnserver-lambda"
# In small steps, since a release that arrives meanwhile waits for one.
MODULES = ("simplejson", "awslambdaric.lambda_runtime_client", "awslambdaric.bootstrap")
SETTINGS = ("AWS_LAMBDA_LOG_FORMAT", "AWS_LAMBDA_LOG_LEVEL")
DEADLINE = "Lambda-Runtime-Deadline-Ms"
DEFAULT_HANDLER = "lambda_function.lambda_handler"


def is_wanted() -> bool:
    return os.environ.get("FN_FORMAT") == "lambda"


def import_module(name: str) -> ModuleType:
    sys.path.append(FOLDER)
    # This keeps its compiled transport from loading.
    sys.modules["runtime_client"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(name)
    finally:
        del sys.modules["runtime_client"]
        sys.path.remove(FOLDER)


class Transport:
    """Replaces the runtime's own, which reads its address as it loads and so cannot load ahead."""

    def __init__(self, address: str) -> None:
        host, _, port = address.partition(":")
        self.socket = socket.socket()
        # The package may have set a default.
        self.socket.settimeout(None)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect((host, int(port)))
        self.answers = self.socket.makefile("rb")

    def ask(self, method: str, path: str, body: bytes = b"") -> tuple[bytes, dict[str, str]]:
        line = f"{method} /2018-06-01/runtime/invocation/{path} HTTP/1.1"
        self.socket.sendall(f"{line}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        if not self.answers.readline().startswith(b"HTTP/1.1 20"):
            sys.exit(f"The server refused {line}.")
        headers = {}
        while field := self.answers.readline().rstrip():
            name, _, value = field.decode(errors="replace").partition(": ")
            headers[name] = value
        return self.answers.read(int(headers["Content-Length"])), headers

    def next(self) -> tuple[bytes, dict[str, str | int]]:
        event, headers = self.ask("GET", "next")
        return event, headers | {DEADLINE: int(headers[DEADLINE])}

    def post_invocation_result(self, call: str, result: bytes, *_: object) -> None:
        self.ask("POST", f"{call}/response", result)

    def post_error(self, call: str, error: str, *_: object) -> None:
        self.ask("POST", f"{call}/error", error.encode(errors="replace"))


class Runtime:
    """Makes the process look as Lambda's does."""

    def __init__(self, directory: str, handler: str, preload: bool) -> None:
        _, self.client, self.bootstrap = map(import_module, MODULES)
        self.handler = os.environ["_HANDLER"] = handler or DEFAULT_HANDLER
        version = "{}.{}".format(*sys.version_info)
        os.environ.setdefault("AWS_EXECUTION_ENV", f"AWS_Lambda_python{version}")
        module = self.handler.rpartition(".")[0].replace("/", ".")
        entries = os.listdir(directory)
        loading.enter(directory, entries)
        sys.path.append(FOLDER)
        if file := loading.only_file(entries):
            sys.meta_path.insert(0, loading.OnlyFile(module, file))
        # In place of the FDK's. Until the runtime has added its own, `basicConfig` must do nothing.
        self.placeholder = logging.NullHandler()
        logging.root.handlers = [self.placeholder]
        logging.root.setLevel(logging.WARNING)
        if preload:
            # A worker fails in the same way, and can tell the server.
            with contextlib.suppress(Exception):
                importlib.import_module(module)

    def serve(self) -> None:
        logging.root.removeHandler(self.placeholder)
        address = os.environ["AWS_LAMBDA_RUNTIME_API"]
        vars(self.client)["runtime_client"] = Transport(address)
        self.bootstrap.run(self.handler, self.client.LambdaRuntimeClient(address))
