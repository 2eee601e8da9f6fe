"""The bodies of requests. A parameter that is not declared here is refused."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError, from_json

from crosswire_llama.requests import LARGEST_BIAS, MOST_ALTERNATIVES
from crosswire_llama.server.errors import ApiError

MOST_CHOICES = 128
MOST_TOOLS = 128
MOST_STOPS = 16
LONGEST_STOP = 256
MOST_BIASES = 1024

T = TypeVar("T")
Items: TypeAlias = Annotated[list[T], FailFast()]
"""A list whose validation ends at its first bad item, of which there could be a million."""
Name: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
Stop: TypeAlias = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]
Alternatives: TypeAlias = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]


def _invalid(reason: str, key: str | None = None) -> PydanticCustomError:
    return PydanticCustomError("invalid", "{reason}", {"reason": reason, "key": key})


class Strict(BaseModel):
    """An object in which a null stands for the default."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)
    ignored: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change an answer."""
    neutral: ClassVar[Mapping[str, Any]] = {}
    """Fields of features that the server lacks, each with the value that turns it off."""

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise _invalid("this must be an object")
        given = {k: v for k, v in data.items() if v is not None and k not in cls.ignored}
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key, value in given.items():
            if key not in known and value != cls.neutral.get(key):
                raise _invalid("this server does not support the parameter", key[:100])
        return given

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Raises `ApiError`, which names the first parameter at fault."""
        try:
            return cls.model_validate(from_json(body, allow_inf_nan=False))
        except ValidationError as errors:
            error = errors.errors(include_url=False, include_input=False)[0]
            path = [*error["loc"], error.get("ctx", {}).get("key")]
            steps = [f"[{s}]" if isinstance(s, int) else f".{s}" for s in path if s is not None]
            param = "".join(steps).removeprefix(".") or None
            raise ApiError(f"{param or 'the body'}: {error['msg']}", param) from None
        except ValueError as error:
            raise ApiError(f"the body is not valid JSON: {error}") from None


class StreamOptions(Strict):
    ignored = frozenset({"include_obfuscation"})

    include_usage: bool = False


class Generation(Strict):
    """What both endpoints take."""

    ignored = frozenset(
        {"metadata", "safety_identifier", "service_tier", "user", "prediction"}
        | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
    )
    neutral: ClassVar[Mapping[str, Any]] = {
        "store": False,
        "suffix": "",
        "modalities": ["text"],
        "verbosity": "medium",
        "min_p": 0,
        "repetition_penalty": 1,
    }

    model: str | None = None
    n: int = Field(1, ge=1, le=MOST_CHOICES)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    logit_bias: dict[str, Annotated[float, Field(ge=-LARGEST_BIAS, le=LARGEST_BIAS)]] = {}
    stop: Items[Stop] = Field([], max_length=MOST_STOPS)
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @field_validator("stop", mode="before")
    @classmethod
    def _stop_as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _keys_are_tokens(cls, biases: Any) -> Any:
        if isinstance(biases, dict):
            if len(biases) > MOST_BIASES:
                raise _invalid(f"there may be {MOST_BIASES} biases at most")
            if not all(key.isascii() and key.isdigit() and len(key) < 10 for key in biases):
                raise _invalid("each key must be the number of a token")
        return biases

    @property
    def replies(self) -> int:
        """How many sequences the request needs."""
        return self.n


class Completion(Generation):
    prompt: list[Any]
    """Each is a text or a list of tokens."""
    max_tokens: int = Field(16, ge=0)
    logprobs: Alternatives | None = None
    echo: bool = False
    best_of: int | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _prompt_as_list(cls, prompt: Any) -> Any:
        def is_prompt(value: Any) -> bool:
            return isinstance(value, str) or (type(value) is list and {*map(type, value)} <= {int})

        if is_prompt(prompt):
            return [prompt]
        if isinstance(prompt, list) and all(map(is_prompt, prompt)):
            return prompt
        raise _invalid("this must be a text, a list of tokens, or a list of either")

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.best_of not in (None, self.n):
            raise _invalid("this server returns every reply, so it must equal n", "best_of")
        if self.echo and self.logprobs is not None:
            raise _invalid("this server has no log probabilities for a prompt", "echo")
        return self

    @property
    def replies(self) -> int:
        return self.n * len(self.prompt)


def _joined(content: Any) -> Any:
    """The text of a list of content parts."""
    if not isinstance(content, list):
        return content
    kinds = [part.get("type") if isinstance(part, dict) else None for part in content]
    if others := [kind for kind in kinds if kind not in ("text", "refusal")]:
        raise _invalid(f"this server takes only parts of the type 'text', not {others[0]!r:.40}")
    texts = [part.get(kind) for part, kind in zip(content, kinds, strict=True)]
    if not all(isinstance(text, str) for text in texts):
        raise _invalid("a part of the type 'text' needs a string in its field 'text'")
    return "\n".join(texts)


class CalledFunction(Strict):
    ignored = frozenset({"parsed_arguments"})

    name: Name
    arguments: dict[str, Any] = {}

    @field_validator("arguments", mode="before")
    @classmethod
    def _decoded(cls, arguments: Any) -> Any:
        return from_json(arguments or "{}") if isinstance(arguments, str) else arguments


class ToolCall(Strict):
    ignored = frozenset({"index"})

    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(Strict):
    # Clients send a reply back with what their libraries added to it.
    ignored = frozenset({"annotations", "parsed", "refusal"})

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_joined)] = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: Items[ToolCall] = []
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if self.role != "assistant":
            if self.content is None:
                raise _invalid(f"a message of the role {self.role!r} needs this", "content")
            if self.tool_calls or self.reasoning_content or self.reasoning:
                raise _invalid("only the assistant's messages have tool calls or reasoning")
        return self


class Function(Strict):
    name: Name
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool = False


class Tool(Strict):
    type: Literal["function"]
    function: Function


class AllowedTools(Strict):
    mode: Literal["auto", "required"]
    tools: Items[Tool]


class ToolChoice(Strict):
    type: Literal["none", "auto", "required", "function", "allowed_tools"]
    function: Function | None = None
    allowed_tools: AllowedTools | None = None

    @model_validator(mode="after")
    def _has_its_field(self) -> Self:
        for key in "function", "allowed_tools":
            if (self.type == key) != (getattr(self, key) is not None):
                raise _invalid(f"this field and the type {key!r} go together", key)
        return self

    @property
    def mode(self) -> str:
        """One of none, auto and required."""
        if self.allowed_tools:
            return self.allowed_tools.mode
        return "required" if self.function else self.type

    @property
    def names(self) -> list[str] | None:
        """The functions that may be called, unless all may."""
        if self.allowed_tools:
            return [tool.function.name for tool in self.allowed_tools.tools]
        return [self.function.name] if self.function else None


class JsonSchema(Strict):
    ignored = frozenset({"name", "description", "strict"})

    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_field(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise _invalid("this field and the type 'json_schema' go together", "json_schema")
        return self

    @property
    def definition(self) -> dict[str, Any] | None:
        """The schema that the content must follow, if it is JSON."""
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class Chat(Generation):
    messages: Items[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Items[Tool] = Field([], max_length=MOST_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat(type="text")
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _choice_as_object(cls, choice: Any) -> Any:
        return {"type": choice} if isinstance(choice, str) else choice

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [tool.function.name for tool in self.tools]
        if len(set(names)) < len(names):
            raise _invalid("two functions have the same name", "tools")
        if unknown := set(self.tool_choice.names or ()) - set(names):
            raise _invalid(f"there is no function {min(unknown)!r} among the tools", "tool_choice")
        if self.tool_choice.mode == "required" and not self.functions:
            raise _invalid("a call is required, but there are no tools", "tool_choice")
        if self.top_logprobs and not self.logprobs:
            raise _invalid("this needs logprobs to be true", "top_logprobs")
        return self

    @property
    def functions(self) -> list[Function]:
        """The functions that the reply may call."""
        names = [] if self.tool_choice.mode == "none" else self.tool_choice.names
        return [t.function for t in self.tools if names is None or t.function.name in names]

    @property
    def several_calls(self) -> bool:
        """Whether the reply may hold more than one call."""
        return self.parallel_tool_calls and not self.tool_choice.function
