"""The probe that tests/e2e/runtimes/mod.rs describes, as an ordinary Fn handler."""

import io
import json
import os
import pathlib
import sys
import threading
import time
from typing import Any

from fdk import response

GREETING = os.environ["GREETING"]
MEETING = threading.Barrier(3)


def handler(ctx: Any, data: io.BytesIO) -> Any:
    action = ctx.Headers().get("test-do")
    if action == "echo":
        return data.getvalue()
    if action == "fail":
        raise ValueError("asked to fail")
    if action == "meet":
        MEETING.wait()
    if action == "chatter":
        print("." * 200_000)
    print("to stdout")
    print("to stderr", file=sys.stderr)
    report = {
        "app": ctx.AppName(),
        "call": ctx.CallID(),
        "greeting": GREETING,
        "secret": ctx.Config()["TOKEN"],
        "secret_file": pathlib.Path(os.environ["FN_SECRETS_DIR"], "TOKEN").read_text(),
        "hour": time.localtime(0).tm_hour,
        "method": ctx.Method() or "POST",
        "url": ctx.RequestURL() or "",
        "param": ctx.Headers().get("fn-param-item_id", ""),
    }
    headers = {"Content-Type": "application/json", "X-Probe": "yes"}
    return response.Response(ctx, json.dumps(report), headers, status_code=201)
