"""Answers an image with a PNG of it that fits in SIZE by SIZE pixels."""

import io
import os
from typing import Any

from fdk.response import Response
from PIL import Image, ImageOps  # type: ignore[import-not-found, unused-ignore]

SIZE = int(os.environ["SIZE"])


def handler(ctx: Any, data: io.BytesIO) -> Any:
    try:
        image = Image.open(data)
        image.thumbnail((SIZE, SIZE))
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, Image.DecompressionBombError):
        return Response(ctx, response_data="The body is not a usable image.\n", status_code=415)
    png = io.BytesIO()
    upright.save(png, "PNG")
    return Response(ctx, response_data=png.getvalue(), headers={"Content-Type": "image/png"})
