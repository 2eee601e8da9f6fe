"""Builds the tokenizer that a GGUF file describes."""

import re
from collections.abc import Mapping
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

from crosswire_llama.checkpoint import ModelError
from crosswire_llama.pre_tokenizers import family_of
from crosswire_llama.template import with_tool_template
from crosswire_llama.text import END_MARKS, Vocabulary

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_MARKS = {
    "bos": "bos_token",
    "eos": "eos_token",
    "unknown": "unk_token",
    "padding": "pad_token",
    "seperator": "sep_token",  # The format spells it so.
    "mask": "mask_token",
    "eot": "eot_token",
    "eom": "eom_token",
}
"""What a chat template calls each token that a file may name."""
_SENTENCEPIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}
"""They hold where a SentencePiece file names no others."""


def vocabulary_of(metadata: Mapping[str, Any]) -> Vocabulary:
    """Raises `KeyError` for a field that is missing."""
    tokens, kind = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.model"]
    if kind not in _KINDS:
        raise ModelError(f"the tokenizer {kind!r} is not supported, only {', '.join(_KINDS)}")
    tokenizer, starts = _KINDS[kind](metadata, {token: i for i, token in enumerate(tokens)})
    tokenizer.add_tokens(_added_tokens(metadata))
    usual = _SENTENCEPIECE_IDS if kind == "llama" else {}
    named = {n: metadata.get(f"tokenizer.ggml.{n}_token_id", usual.get(n)) for n in _MARKS}
    ids: dict[str, Any] = {name: i for name, i in named.items() if i in range(len(tokens))}
    # Gemma 4 needs its start token, although some of its files say otherwise.
    if metadata.get("tokenizer.ggml.add_bos_token", starts) or kind == "gemma4":
        if "bos" not in ids:
            raise KeyError("tokenizer.ggml.bos_token_id")
        tokenizer.post_processor = processors.TemplateProcessing(
            "start $A", special_tokens=[("start", ids["bos"])]
        )
    marks = {_MARKS[name]: tokens[i] for name, i in ids.items()}
    stops = [ids[name] for name in ("eos", "eot", "eom") if name in ids]
    templates = (metadata.get(f"tokenizer.chat_template{name}") for name in ("", ".tool_use"))
    return Vocabulary(tokenizer, stops, with_tool_template(*templates), marks)


def caveats_of(metadata: Mapping[str, Any]) -> list[str]:
    """What a user should know about a tokenizer that works."""
    if metadata["tokenizer.ggml.model"] != "gpt2" or metadata.get("tokenizer.ggml.pre"):
        return []
    return [
        "this file names no pre-tokenizer, so it gets llama.cpp's 'default', which may not be the "
        "one that the model was trained with. A newer conversion of the model would name it"
    ]


def _added_tokens(metadata: Mapping[str, Any]) -> list[AddedToken]:
    """The tokens that are found in a text before it is cut into words."""
    types = dict(enumerate(metadata.get("tokenizer.ggml.token_type", ())))
    # Phi-3's added tokens swallow the white space after them, which its files do not record.
    phi_3 = re.search("phi-?3", metadata.get("general.name", "").lower()) is not None
    special_types, added = (TokenType.CONTROL, TokenType.UNKNOWN), []
    added_types, ends = {*special_types, TokenType.USER_DEFINED}, set(END_MARKS)
    if metadata["tokenizer.ggml.model"] != "llama" or "<eos>" in metadata["tokenizer.ggml.tokens"]:
        ends.remove("</s>")  # To Qwen and Gemma it is a tag of HTML.
    for i, token in enumerate(metadata["tokenizer.ggml.tokens"]):
        # Converters often give an end mark the type of an ordinary token.
        if token in ends or types.get(i) in added_types:
            special = token in ends or types[i] in special_types
            strips = phi_3 and token not in ("<unk>", "<s>", "<|endoftext|>")
            added.append(AddedToken(token, special=special, rstrip=strips, normalized=False))
    return added


def _pairs(ids: dict[str, int], merges: list[Any], **options: bool) -> models.BPE:
    try:
        return models.BPE(ids, merges, **options)
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"the file's tokenizer is damaged ({error})") from error


def _merges(metadata: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [tuple(merge.split(" ", 1)) for merge in metadata["tokenizer.ggml.merges"]]


def _over_bytes(metadata: Mapping[str, Any], ids: dict[str, int]) -> tuple[Tokenizer, bool]:
    """Byte pairs, as in Llama 3, and whether a text usually opens with the start token."""
    family = family_of(metadata.get("tokenizer.ggml.pre") or "default")
    tokenizer = Tokenizer(_pairs(ids, _merges(metadata), ignore_merges=family.whole_words))
    if metadata.get("tokenizer.ggml.normalizer.nfc"):
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = family.pre_tokenizer()
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, family.starts


def _over_characters(metadata: Mapping[str, Any], ids: dict[str, int]) -> tuple[Tokenizer, bool]:
    """SentencePiece, as in Llama 2: the pair that makes the token with the best score merges."""
    scores = dict(enumerate(metadata.get("tokenizer.ggml.scores", ())))

    def rank(token: str) -> tuple[float, int]:
        # Runs of spaces share one score. The leftmost pair wins a tie, so one run keeps growing.
        return -scores.get(ids[token], 0), 0 if token.strip(_SPACE) else -len(token)

    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=rank)
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    return _with_marked_spaces(ids, merges, metadata.get("tokenizer.ggml.add_space_prefix", True))


def _over_listed_pairs(metadata: Mapping[str, Any], ids: dict[str, int]) -> tuple[Tokenizer, bool]:
    """As in Gemma 4, which has SentencePiece's tokens and a list of merges."""
    return _with_marked_spaces(ids, _merges(metadata), prefixed=False)


def _with_marked_spaces(
    ids: dict[str, int], merges: list[Any], prefixed: bool
) -> tuple[Tokenizer, bool]:
    tokenizer = Tokenizer(_pairs(ids, merges, byte_fallback=True))
    prefix = [normalizers.Prepend(_SPACE)] if prefixed else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=len(prefix))])
    return tokenizer, True


_KINDS = {"gpt2": _over_bytes, "llama": _over_characters, "gemma4": _over_listed_pairs}
