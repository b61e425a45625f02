import io
from typing import Any


def handler(ctx: Any, data: io.BytesIO) -> str:
    name = data.getvalue().decode().strip() or "world"
    print(f"Greeting {name}", flush=True)
    return f"Hello, {name}!\n"
