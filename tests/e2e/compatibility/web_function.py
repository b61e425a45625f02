"""A function on the stock Python FDK that describes the HTTP request behind its trigger."""

import io
import json
import os

from fdk import context, response


def handler(ctx: context.InvokeContext, data: io.BytesIO) -> response.Response:
    body = data.getvalue().decode()
    if body == "raise":
        raise ValueError("asked to raise")
    request = {
        "method": ctx.Method(),
        "url": ctx.RequestURL(),
        "question": ctx.HTTPHeaders().get("x-question"),
        "body": body,
        "call_id": ctx.CallID(),
    }
    headers = {
        "Content-Type": "application/json",
        "X-Process": os.environ.setdefault("PROCESS", os.urandom(8).hex()),
    }
    return response.Response(ctx, json.dumps(request), headers, status_code=201)
