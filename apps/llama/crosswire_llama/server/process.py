"""Runs the server until a signal ends it."""

import asyncio
import gc
import logging
import signal
import sys
import threading
from contextlib import closing

import uvicorn

from crosswire_llama.model import Model
from crosswire_llama.server.app import application
from crosswire_llama.server.options import Options

SWITCH_SECONDS = 0.0005
"""The engine's thread gives up the GIL at each call of a driver. While another thread is busy, it
waits this long to get it back. Python's default is ten times as long."""
IDLE_SECONDS = 75
"""An idle connection is kept for longer than clients and proxies keep theirs, or they could send a
request just as it closes."""


def serve(model: Model, options: Options) -> None:
    """Answer requests until SIGTERM or Ctrl-C, let those that have begun end, and close the engine.

    The address is printed to standard error once the server is ready.
    """
    with closing(model.engine):
        app = application(model, options)
        if options.warm_up:
            _note("compiling for each shape of batch (--no-warm-up leaves that to the requests)")
            model.engine.warm_up()
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
        server = uvicorn.Server(config)
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
        if threading.current_thread() is threading.main_thread():
            # After a shutdown, uvicorn raises the signal again, which would kill the process.
            signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()  # A full collection would else walk the whole model, and stall every stream.
        with options.listen() as listener:
            host, port = listener.getsockname()[:2]
            url = f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
            _note(f"serving {options.name or model.name} at {url}")
            server.run([listener])


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A second Ctrl-C cancels every request, and uvicorn would print a traceback for each."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


def _note(message: str) -> None:
    print(f"crosswire-llama: {message}", file=sys.stderr, flush=True)
