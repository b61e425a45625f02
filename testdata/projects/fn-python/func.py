import io
import json
from typing import Any

from fdk import response


def handler(ctx: Any, data: io.BytesIO) -> Any:
    total = json.dumps({"sum": sum(json.load(data))})
    return response.Response(ctx, response_data=total, headers={"Content-Type": "application/json"})
