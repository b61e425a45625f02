"""Accepts a webhook only if its body is signed with the shared secret, as GitHub signs them."""

import hashlib
import hmac
import io
import os
from typing import Any

from fdk.response import Response


def handler(ctx: Any, data: io.BytesIO) -> Any:
    body = data.getvalue()
    digest = hmac.new(os.environ["WEBHOOK_SECRET"].encode(), body, hashlib.sha256).hexdigest()
    signature = str(ctx.Headers().get("x-hub-signature-256", ""))
    if not hmac.compare_digest(signature.encode(), f"sha256={digest}".encode()):
        return Response(ctx, response_data="The signature is wrong.\n", status_code=401)
    print(f"Accepted an event of {len(body)} bytes", flush=True)
    return "Accepted.\n"
