"""The routes, and the guards in front of them."""

import json
import logging
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from clpick import __version__
from clpick.errors import ClpickError, DatabaseError
from clpick.service.answers import Answers
from clpick.service.questions import PostedSelection, Report, Selection, Stored
from clpick.service.repeats import RememberAnswers
from clpick.store.location import DatabasePath, user_path

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
LARGEST_BODY_BYTES = 2**18
_LONGEST_MESSAGE = 4000
_REFUSALS: dict[int | str, dict[str, Any]] = {
    422: {"description": "The question cannot be answered; `detail` says why"}
}


def create_app(db: DatabasePath = None, hosts: Sequence[str] = LOOPBACK_NAMES) -> FastAPI:
    """An ASGI application. A request whose Host header names none of `hosts` is refused; "*" admits all."""
    answers = Answers(user_path(db))
    app = FastAPIOffline(
        title="clpick",
        version=__version__,
        description="Selects OpenCL kernels. `seconds` is a prediction unless `origin` is measured.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},  # which would send the service's address to a third party
        responses=_REFUSALS,
        exception_handlers={ClpickError: _refuse, DatabaseError: _unavailable, RequestValidationError: _malformed},
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False),
            Middleware(RequestBodyLimitMiddleware, max_body_size=LARGEST_BODY_BYTES),
            Middleware(RememberAnswers, paths=frozenset({"/select", "/explain", "/plan"})),
        ],
    )
    # One request at a time in each lane bounds memory, and a long query holds up no selection.
    selecting, querying, drawing = CapacityLimiter(1), CapacityLimiter(1), CapacityLimiter(1)

    async def answered(lane: CapacityLimiter, answer: Callable[..., Any], *question: Any) -> Response:
        return await to_thread.run_sync(lambda: _json(answer(*question)), limiter=lane)

    def add_selection(path: str, summary: str, answer: Callable[[Selection], Any]) -> None:
        @app.get(path, summary=summary, tags=["selector"])
        async def named(question: Annotated[Selection, Query()]) -> Response:
            return await answered(selecting, answer, question)

        @app.post(path, summary="The same, also for a posted problem or device profile", tags=["selector"])
        async def posted(question: PostedSelection) -> Response:
            return await answered(selecting, answer, question)

    add_selection("/select", "The best known kernel for each layer", answers.select)
    add_selection("/explain", "Every candidate, with its time or why it was rejected", answers.explain)
    add_selection("/plan", "One layer's OpenCL source, buffers and launch sizes", answers.plan)

    @app.get("/devices", summary="The profiles of the devices that have results", tags=["database"])
    async def devices() -> Response:
        return await answered(querying, answers.devices)

    @app.get("/winners", summary="The winner of each tuned layer on each device", tags=["database"])
    async def winners(question: Annotated[Stored, Query()]) -> Response:
        return await answered(querying, answers.winners, question)

    @app.get("/trials", summary="Every trial of one layer, best first", tags=["database"])
    async def trials(question: Annotated[Stored, Query()]) -> Response:
        return await answered(querying, answers.trials, question)

    @app.get("/report", summary="The tuning report, as HTML", tags=["database"], response_class=HTMLResponse)
    async def report(question: Annotated[Report, Query()]) -> Response:
        return HTMLResponse(await to_thread.run_sync(answers.report, question, limiter=drawing))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("docs")

    return app


def _json(document: Any, status: int = 200) -> Response:
    return Response(json.dumps(document, separators=(",", ":")), status, media_type="application/json")


async def _refuse(request: Request, error: Exception | str) -> Response:
    return _json({"detail": str(error)[:_LONGEST_MESSAGE]}, 422)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    if isinstance(error.body, bytes):
        return await _refuse(request, "send the body as JSON, with the header Content-Type: application/json")
    faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10])
    return await _refuse(request, "; ".join(faults))


async def _unavailable(request: Request, error: DatabaseError) -> Response:
    """The message names a path, which is for the log and not for the client."""
    logging.getLogger("uvicorn.error").warning("%s", error)
    return _json({"detail": "the database cannot be read now; the server's log says why"}, 503)
