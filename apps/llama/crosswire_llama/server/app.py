"""The ASGI application: its routes, and the layers around them."""

import time

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from crosswire_llama.model import Model
from crosswire_llama.server.bodies import Chat, Completion
from crosswire_llama.server.endpoint import Endpoint, Service
from crosswire_llama.server.errors import ApiError
from crosswire_llama.server.guard import Guard
from crosswire_llama.server.options import Options


def application(model: Model, options: Options) -> ASGIApp:
    """The server of a loaded model, for any ASGI server with one asyncio event loop."""
    service = Service(model, options)
    card = {"id": service.name, "object": "model", "created": int(time.time())}
    card |= {"owned_by": "crosswire", "max_model_len": model.engine.context}

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    def metrics(request: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        service.require_name(request.path_params["name"])
        return JSONResponse(card)

    routes = [
        Route("/v1/chat/completions", Endpoint(service, Chat), methods=["POST"]),
        Route("/v1/completions", Endpoint(service, Completion), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/health", health),
        Route("/metrics", metrics),
    ]
    handlers = dict.fromkeys((ApiError, HTTPException, Exception), _error_response)
    app: ASGIApp = Guard(Starlette(routes=routes, exception_handlers=handlers), options)
    if options.origins:
        app = CORSMiddleware(app, options.origins, ["GET", "POST"], allow_headers=["*"])
    return service.metrics.counting(app)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.url.path:.200}: {error.detail}"
        error = ApiError(message, status=error.status_code, headers=error.headers)
    elif not isinstance(error, ApiError):
        error = ApiError("the server failed: its log has the cause", status=500)
    return error.response()
