"""The HTTP interface. Images come only as uploads, never as a path or a URL."""

import socket
import uuid
from collections.abc import Callable, Sequence
from typing import Annotated

import python_multipart  # noqa: F401 - FastAPI would miss it only once the model is loaded.
import uvicorn
from fastapi import Depends, FastAPI, File, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from kraino.app.server import pages, schemas
from kraino.app.server.guards import (
    AllowedHostsMiddleware,
    BodyLimitMiddleware,
    is_loopback,
    reject_ignored_fields,
)
from kraino.app.server.service import BusyError, InferenceService, UnknownImageError
from kraino.app.server.store import StoredImage
from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.core.version import VERSION
from kraino.runs.run import Run
from kraino.text.tokens import tokenize

MAX_CONNECTIONS = 256

ERRORS = {
    400: "The image cannot be read, the model refuses the question, or the Host is not allowed.",
    404: "The server does not hold this image. Upload it.",
    413: "The request is too large.",
    422: "A field is missing, unknown, repeated or invalid.",
    429: "Too many requests are waiting. Try again shortly.",
    500: "The server failed. Its log has the traceback.",
}


def create_app(run: Run, local: bool = True, allowed_hosts: Sequence[str] = ()) -> FastAPI:
    """Build the application that serves a run.

    Args:
        local: Reject requests whose Host is not a loopback address, to prevent DNS rebinding.
        allowed_hosts: More names to accept, such as a reverse proxy's. Naming any turns the
            check on.
    """
    if not run.takes_images:
        raise KrainoError("This run needs imported features, so it cannot answer for an upload.")
    service = InferenceService(run)
    service.warm_up()
    instance_id = uuid.uuid4().hex
    app = FastAPI(
        title="kraino",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(reject_ignored_fields)],
        responses={
            status: {"model": schemas.Error, "description": text} for status, text in ERRORS.items()
        },
    )
    app.add_middleware(BodyLimitMiddleware)
    if local or allowed_hosts:
        app.add_middleware(AllowedHostsMiddleware, allowed=allowed_hosts)
    _add_exception_handlers(app)

    @app.get("/", include_in_schema=False)
    async def render_question_page() -> HTMLResponse:
        return pages.render_question_page()

    @app.get("/docs", include_in_schema=False)
    async def render_api_page() -> HTMLResponse:
        return pages.render_api_page(app.openapi(), ERRORS)

    async def answer_questions(
        image: StoredImage, question: str | list[str], options: schemas.AnswerOptions
    ) -> schemas.Reply | list[schemas.Reply]:
        # One job per question, so that other clients' questions run in between.
        replies = [
            schemas.Reply(
                **await service.ask(image, text, options.choices, options.top, options.draw),
                instance_id=instance_id,
            )
            for text in ([question] if isinstance(question, str) else question)
        ]
        return replies[0] if isinstance(question, str) else replies

    @app.post("/ask")
    async def ask(form: Annotated[schemas.AskForm, File()]) -> schemas.Reply | list[schemas.Reply]:
        """Upload an image and ask about it, in one request."""
        for text in form.question:
            tokenize(text)  # Validate each question before the image is encoded.
        question = form.question if len(form.question) > 1 else form.question[0]
        return await answer_questions(await service.add_image(form.image.file), question, form)

    @app.post("/images")
    async def upload(form: Annotated[schemas.ImageForm, File()]) -> schemas.Uploaded:
        """Encode an image once, to ask about it by its id."""
        stored = await service.add_image(form.image.file)
        return schemas.Uploaded(image_id=stored.id, picture=await service.encode_preview(stored))

    @app.post("/images/{image_id}/questions")
    async def ask_again(
        image_id: str, body: schemas.Question
    ) -> schemas.Reply | list[schemas.Reply]:
        """Ask about an uploaded image. After a 404, upload it again."""
        return await answer_questions(service.get_image(image_id), body.question, body)

    @app.get("/model")
    async def about() -> schemas.About:
        """Say which model answers, and what it can and cannot do."""
        return schemas.About(
            model=run.name,
            run=run.folder.resolve().name if run.folder else None,
            description=run.description,
            limits=list(run.limits),
            questions=service.questions,
            instance_id=instance_id,
        )

    @app.get("/health")
    async def health() -> schemas.Health:
        """Check that the server is up."""
        return schemas.Health(status="ok", model=run.name)

    return app


def create_listener(host: str, port: int) -> socket.socket:
    """Bind the port. Call this before loading the model, to fail early if the port is in use."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise KrainoError(f"Cannot listen on {host}, port {port}: {error}.") from None


def serve_run(run: Run, listener: socket.socket, allowed_hosts: Sequence[str] = ()) -> None:
    host, port = listener.getsockname()[:2]
    # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = create_app(run, is_loopback(host), allowed_hosts)
    if not is_loopback(host):
        log.warning("Note: anyone who can reach this machine can use the server.")
    log.info("Serving on http://%s:%s; Ctrl-C stops.", f"[{host}]" if ":" in host else host, port)
    config = uvicorn.Config(app, log_level="warning", limit_concurrency=MAX_CONNECTIONS)
    uvicorn.Server(config).run([listener])


def _add_exception_handlers(app: FastAPI) -> None:
    def add_handler[E: Exception](
        error_type: type[E], status: int, describe: Callable[[E], str]
    ) -> None:
        @app.exception_handler(error_type)
        async def handle_error(_: Request, error: E) -> JSONResponse:
            detail = describe(error).encode(errors="backslashreplace").decode()
            return JSONResponse({"detail": detail}, status)

    def describe_validation_error(error: RequestValidationError) -> str:
        # A location is ("body", field, ...), or ("body",) for the body as a whole.
        return format_list(
            (f"{e['loc'][:2][-1]}: {e['msg']}" for e in error.errors()), separator="; "
        )

    add_handler(KrainoError, 400, str)
    add_handler(RequestValidationError, 422, describe_validation_error)
    add_handler(UnknownImageError, 404, lambda _: ERRORS[404])
    add_handler(BusyError, 429, lambda _: ERRORS[429])
    add_handler(Exception, 500, lambda _: ERRORS[500])
