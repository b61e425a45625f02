"""An echo for Lambda's protocol."""


def lambda_handler(event: object, context: object) -> object:
    return event
