"""Works out how to start a package's program, whether or not it kept its executable bit."""

import os
import shutil
from typing import NamedTuple

# As much of a `#!` line as Linux reads.
FIRST_LINE_BYTES = 256


class Command(NamedTuple):
    arguments: list[str]
    # A copy of the program in memory, to execute in place of the first argument.
    copy: int | None = None


def find(handler: str) -> Command:
    """Looks in the current directory. Raises OSError if no call could succeed."""
    entries = os.listdir()
    is_only_file = len(entries) == 1 and os.path.isfile(entries[0])
    path = os.path.abspath(entries[0] if is_only_file else handler or "func")
    with open(path, "rb") as file:
        first_line = file.readline(FIRST_LINE_BYTES)
        if not first_line.startswith(b"\x7fELF"):
            return Command([*interpreter(first_line), path])
        if os.access(path, os.X_OK):
            return Command([path])
        # The package is read-only, so the bit cannot be put back.
        copy = os.memfd_create("program")
        file.seek(0)
        with open(copy, "wb", closefd=False) as target:
            shutil.copyfileobj(file, target)
    # Linux will not execute a file that is open for writing.
    readable = os.open(f"/proc/self/fd/{copy}", os.O_RDONLY)
    os.close(copy)
    return Command([path], readable)


def interpreter(first_line: bytes) -> list[str]:
    if b"\0" in first_line:
        raise OSError("it is neither a Linux program nor a script")
    words = os.fsdecode(first_line[2:]).strip().split(maxsplit=1)
    if not first_line.startswith(b"#!") or not words:
        return ["/bin/sh"]
    if not shutil.which(words[0]):
        raise OSError(f"its interpreter {words[0]} is not in this environment")
    return words
