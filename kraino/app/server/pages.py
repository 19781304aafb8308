"""The server's two web pages. Neither loads external resources."""

from typing import Any

from fastapi.responses import HTMLResponse

from kraino.analysis.rendering import Templates
from kraino.app.server.guards import MAX_UPLOAD_BYTES
from kraino.app.server.schemas import MAX_QUESTION_CHARACTERS

_TEMPLATES = Templates("kraino.app.server")
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src {_TEMPLATES.compute_csp_hash('page.js')}; "
        f"style-src {_TEMPLATES.compute_csp_hash('page.css')}; "
        "img-src data: blob:; connect-src 'self'; frame-ancestors 'none'"
    )
}


def render_question_page() -> HTMLResponse:
    limits = {"max_bytes": MAX_UPLOAD_BYTES, "max_characters": MAX_QUESTION_CHARACTERS}
    return HTMLResponse(_TEMPLATES.render("page.html", **limits), headers=_HEADERS)


def render_api_page(openapi: dict[str, Any], errors: dict[int, str]) -> HTMLResponse:
    """Describe each route of an OpenAPI document. FastAPI's own page needs the internet."""

    def resolve_schemas(message: dict[str, Any]) -> dict[str, Any]:
        schemas = {}
        for media_type, body in message.get("content", {}).items():
            # The alternative to an object is an array of the same objects.
            reference = body["schema"].get("anyOf", [body["schema"]])[0]["$ref"]
            schemas[media_type] = openapi["components"]["schemas"][reference.split("/")[-1]]
        return schemas

    routes = [
        {
            "title": f"{method.upper()} {path}",
            "description": route["description"],
            "request": resolve_schemas(route.get("requestBody", {})),
            "response": resolve_schemas(route["responses"]["200"]),
        }
        for path, methods in openapi["paths"].items()
        for method, route in methods.items()
    ]
    html = _TEMPLATES.render("api.html", routes=routes, errors=errors)
    return HTMLResponse(html, headers=_HEADERS)
