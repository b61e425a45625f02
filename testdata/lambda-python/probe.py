"""A handler that reports what it was given, unless its event's `do` asks for something else."""

import logging
import os
import time
from typing import Any

logging.basicConfig(level=logging.DEBUG)


def handler(event: dict[str, Any], context: Any) -> Any:
    logging.warning("handling")
    match event.get("do"):
        case "fail":
            raise ValueError("asked to fail")
        case "sleep":
            time.sleep(event["seconds"])
        case "relay":
            import boto3

            client = boto3.client("lambda", endpoint_url=os.environ["FN_GATEWAY_URL"])
            return client.invoke(FunctionName=event["to"])["Payload"].read()
    return {
        "event": event,
        "id": context.aws_request_id,
        "arn": context.invoked_function_arn,
        "version": context.function_version,
        "memory": context.memory_limit_in_mb,
        "millis_left": context.get_remaining_time_in_millis(),
        "custom": context.client_context and context.client_context.custom,
        "is_in_task_root": os.path.samefile(".", os.environ["LAMBDA_TASK_ROOT"]),
        "pid": os.getpid(),
    }
