"""An ordinary function on the stock Python FDK. It knows nothing of fnserver."""

import io
import json

from fdk import context, response


def handler(ctx: context.InvokeContext, data: io.BytesIO) -> response.Response:
    name = json.loads(data.getvalue() or "{}").get("name", "World")
    if not isinstance(name, str):
        raise TypeError("the name must be text")
    print(f"greeting {name}", flush=True)
    reply = {
        "message": f"Hello {name}",
        "app": ctx.AppName(),
        "fn": ctx.FnName(),
        "call_id": ctx.CallID(),
    }
    return response.Response(
        ctx, response_data=json.dumps(reply), headers={"Content-Type": "application/json"}
    )
