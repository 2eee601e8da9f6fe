"""An HTTP server with OpenAI's interface. It needs the extra ``serve``.

A request passes through `guard`, is parsed by `bodies`, and becomes prompts in `prompts` and a
grammar in `grammar`. `jobs` gives those to the engine, `choice` reads the tokens that come back,
and `answers` puts them in OpenAI's shapes. `app` joins these steps, and `process` runs it.
"""

from crosswire_llama.checkpoint import ModelError

try:
    from crosswire_llama.server.app import application
    from crosswire_llama.server.options import Options
    from crosswire_llama.server.process import serve
except ModuleNotFoundError as error:
    raise ModelError(f"the server needs {error.name}: install 'crosswire-llama[serve]'") from error

__all__ = ["Options", "application", "serve"]
