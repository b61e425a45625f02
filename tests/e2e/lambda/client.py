"""Makes a call with boto3 for each line of JSON that it reads, and answers with a line."""

import base64
import json
import sys
from typing import Any

import boto3
from botocore.exceptions import ClientError


def call(asked: dict[str, Any]) -> dict[str, Any]:
    client = boto3.client("lambda", region_name="eu-west-1", **asked.pop("client"))
    if changed := asked.pop("tamper", None):

        def tamper(request: Any, **_: Any) -> None:
            request.body = changed.encode()

        client.meta.events.register("before-send.lambda", tamper)
    try:
        reply: dict[str, Any] = getattr(client, asked.pop("operation", "invoke"))(**asked)
    except ClientError as error:
        return {"Exception": type(error).__name__, **error.response}
    if "Payload" in reply:
        reply["Payload"] = reply["Payload"].read().decode()
    if "EventStream" in reply:
        events = list(reply.pop("EventStream"))
        reply["Chunks"] = [event["PayloadChunk"]["Payload"].decode() for event in events[:-1]]
        reply |= events[-1]["InvokeComplete"]
    if "LogResult" in reply:
        reply["LogResult"] = base64.b64decode(reply["LogResult"]).decode()
    return reply


for line in sys.stdin:
    print(json.dumps(call(json.loads(line))), flush=True)
