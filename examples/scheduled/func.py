"""Logs, each morning, how long is left before something expires."""

import datetime
import io
import os
from typing import Any


def handler(ctx: Any, data: io.BytesIO) -> str:
    what = data.getvalue().decode() or "It"
    left = datetime.date.fromisoformat(os.environ["EXPIRES"]) - datetime.date.today()
    reminder = f"{what} expires in {left.days} days"
    print(reminder, flush=True)
    return reminder
