"""A FastAPI app under Mangum."""

from typing import Any

from fastapi import FastAPI, Request, Response
from mangum import Mangum

app = FastAPI()
handler = Mangum(app, lifespan="off")


@app.put("/items/{name}", status_code=201)
async def put_item(name: str, request: Request, response: Response) -> dict[str, Any]:
    response.set_cookie("a", "1")
    response.set_cookie("b", "2")
    return {
        "name": name,
        "tag": request.query_params["tag"],
        "cookies": request.cookies,
        "body": await request.json(),
        "client": request.client.host,
    }


@app.post("/echo")
async def echo(request: Request) -> Response:
    return Response(await request.body(), media_type="application/octet-stream")
