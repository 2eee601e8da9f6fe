"""Builds the tokenizer that a GGUF file describes."""

from collections.abc import Mapping
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

from crosswire_llama.checkpoint import ModelError
from crosswire_llama.text import Vocabulary

_LLAMA_3_NAMES = ("llama-bpe", "llama3", "llama-v3")
_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def vocabulary_of(metadata: Mapping[str, Any]) -> Vocabulary:
    """Raises `KeyError` for a field that is missing."""
    tokens, kind = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.model"]
    if kind not in _KINDS:
        raise ModelError(f"the tokenizer {kind!r} is not supported, only {' and '.join(_KINDS)}")
    tokenizer = _KINDS[kind](metadata, {token: i for i, token in enumerate(tokens)})
    types = zip(tokens, metadata.get("tokenizer.ggml.token_type", ()), strict=False)
    tokenizer.add_tokens(
        [
            AddedToken(token, special=type != TokenType.USER_DEFINED, normalized=False)
            for token, type in types
            if type in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        ]
    )
    named = {n: metadata.get(f"tokenizer.ggml.{n}_token_id") for n in ("bos", "eos", "eot", "eom")}
    ids: dict[str, Any] = {name: i for name, i in named.items() if i in range(len(tokens))}
    usual = kind == "llama" or metadata.get("tokenizer.ggml.pre") in _LLAMA_3_NAMES
    if metadata.get("tokenizer.ggml.add_bos_token", usual):
        tokenizer.post_processor = processors.TemplateProcessing(
            "start $A", special_tokens=[("start", ids["bos"])]
        )
    marks = {f"{name}_token": tokens[i] for name, i in ids.items()}
    # Many files of Llama 3 name only one of its two stops.
    stops = {i for name, i in ids.items() if name != "bos"}
    stops.update(filter(None, map(tokenizer.token_to_id, ("<|eot_id|>", "<|end_of_text|>"))))
    return Vocabulary(tokenizer, frozenset(stops), metadata.get("tokenizer.chat_template"), marks)


def _pairs(ids: dict[str, int], merges: list[Any], **options: bool) -> models.BPE:
    try:
        return models.BPE(ids, merges, **options)
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"the file's tokenizer is damaged ({error})") from error


def _over_bytes(metadata: Mapping[str, Any], ids: dict[str, int]) -> Tokenizer:
    """Byte pairs, as in Llama 3. Families differ in how they first cut text into words."""
    family = metadata.get("tokenizer.ggml.pre", "gpt-2")
    llama_3 = family in _LLAMA_3_NAMES
    cuts: dict[str, list[pre.PreTokenizer]] = {
        "gpt-2": [],
        "smollm": [pre.Digits(individual_digits=True)],
        **{name: [pre.Split(Regex(_LLAMA_3_WORDS), "isolated")] for name in _LLAMA_3_NAMES},
    }
    if family not in cuts:
        raise ModelError(f"the pre-tokenizer {family!r} is not supported, only {', '.join(cuts)}")
    merges = [tuple(merge.split(" ", 1)) for merge in metadata["tokenizer.ggml.merges"]]
    tokenizer = Tokenizer(_pairs(ids, merges, ignore_merges=llama_3))
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=not llama_3)
    tokenizer.pre_tokenizer = pre.Sequence([*cuts[family], to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _over_characters(metadata: Mapping[str, Any], ids: dict[str, int]) -> Tokenizer:
    """SentencePiece, as in Llama 2: the pair that makes the token with the best score merges."""
    scores = metadata["tokenizer.ggml.scores"]
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    tokenizer = Tokenizer(_pairs(ids, merges, byte_fallback=True))
    prefixed = metadata.get("tokenizer.ggml.add_space_prefix", True)
    prefix = [normalizers.Prepend(_SPACE)] if prefixed else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=len(prefix))])
    return tokenizer


_KINDS = {"gpt2": _over_bytes, "llama": _over_characters}
