from typing import Any


def lambda_handler(event: dict[str, Any], context: Any) -> dict[str, str]:
    # A request to the trigger has its query there. Any other call's event is its body.
    name = event.get("queryStringParameters", event).get("name", "world")
    print(f"Greeting {name}")
    return {"message": f"Hello, {name}!"}
