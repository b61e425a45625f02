"""As much HTTP/1.1 as the server, the only client, speaks."""

import socket
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

Headers = list[tuple[str, str]]


class Request(NamedTuple):
    # Names are in lower case, and repeated headers are joined with commas.
    headers: dict[str, str]
    body: bytes


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def read_request(stream: BinaryIO) -> Request | None:
    if not stream.readline():
        return None
    headers: dict[str, str] = {}
    while line := read_line(stream):
        name, _, value = decode(line).partition(":")
        name, value = name.lower(), value.strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if "transfer-encoding" in headers:
        return Request(headers, b"".join(read_chunks(stream)))
    return Request(headers, read_exactly(stream, int(headers.get("content-length", "0"))))


def read_chunks(stream: BinaryIO) -> Iterator[bytes]:
    while size := int(read_line(stream).partition(b";")[0], 16):
        yield read_exactly(stream, size)
        read_line(stream)
    # Trailers.
    while read_line(stream):
        pass


def read_line(stream: BinaryIO) -> bytes:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return line.rstrip(b"\r\n")


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


def write_reply(connection: socket.socket, reply: Reply) -> None:
    headers = [*reply.headers, ("content-length", str(len(reply.body)))]
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
    head = f"HTTP/1.1 {reply.status} \r\n{lines}\r\n"
    connection.sendall(head.encode(errors="surrogateescape") + reply.body)
