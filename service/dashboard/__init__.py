"""Serves the dashboard's files. The page itself uses nothing but the public API."""

import base64
import hashlib
import re
from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

_STATIC = Path(__file__).with_name("static")


def _policy() -> str:
    """The page can load nothing from elsewhere. Its one inline script is its import map."""
    [script] = re.findall(r'"importmap">(.*)</script>', (_STATIC / "index.html").read_text())
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'self'; script-src 'self' 'sha256-{digest}'; "
        "style-src 'self' 'unsafe-inline'; "  # plotly writes its own styles
        "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


def install(app: FastAPI) -> None:
    # It is located and not imported, because the import would cost time and memory.
    plotly = find_spec("plotly")
    assert plotly
    own, policy = StaticFiles(directory=_STATIC), _policy()
    library = StaticFiles(directory=Path(str(plotly.origin)).with_name("package_data"))

    @app.get("/static/{name:path}", include_in_schema=False)
    async def static_file(name: str, request: Request) -> Response:
        folder = library if name == "plotly.min.js" else own
        response = await folder.get_response(name, request.scope)
        # Browsers revalidate by ETag, so that an upgrade never mixes old modules with new.
        response.headers.update({"Cache-Control": "no-cache", "Content-Security-Policy": policy})
        return response

    @app.get("/", include_in_schema=False)
    async def dashboard(request: Request) -> Response:
        return await static_file("index.html", request)
