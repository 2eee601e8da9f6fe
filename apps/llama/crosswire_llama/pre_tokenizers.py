"""How each family of byte-pair tokenizers cuts text into words, by the name in a GGUF file.

A file holds only that name, so the cuts must be those that llama.cpp makes for it.
"""

from dataclasses import dataclass

from tokenizers import Regex
from tokenizers import pre_tokenizers as pre

from crosswire_llama.checkpoint import ModelError


@dataclass(frozen=True)
class Family:
    """Each of ``patterns`` in turn cuts the pieces so far, before and after each of its matches.

    With ``whole_words``, a word that is in the vocabulary is one token, whatever the merges would
    make of it. With ``starts``, a text opens with the start token unless the file says otherwise.
    """

    patterns: tuple[str, ...]
    whole_words: bool = False
    starts: bool = False

    def pre_tokenizer(self) -> pre.PreTokenizer:
        cuts = [pre.Split(Regex(pattern), "isolated") for pattern in self.patterns]
        return pre.Sequence([*cuts, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


_DIGIT, _DIGITS, _UP_TO_3_DIGITS, _THREE_DIGITS = r"\p{N}", r"\p{N}+", r"\p{N}{1,3}", "[0-9]{3}"
_CONTRACTION = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEADER = r"[^\r\n\p{L}\p{N}]?"
"""The space or punctuation that joins the word after it."""
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT_2 = rf"'(?:[stmd]|re|ve|ll)| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"
_OPERATORS = r"\p{P}$+<=>^~|"
_BLOOM = r" ?[^\s()|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c]+"
_LINE_END = r"[\r\n]"
_DEEPSEEK_SCRIPTS = r"[\u0800-\u9fa5\uac00-\ud7ff&&\S]+"
_DEEPSEEK_LETTERS = (
    r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c8a\u2d00-\u2d2d\ua790-\uab68"
    r"\x{10570}-\x{105bc}\x{10d50}-\x{10d85}\x{16e40}-\x{1df2a}]]+"
)
"""The letters that have a case, but for some blocks."""
_DEEPSEEK_PUNCTUATION = r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+"
_DEEPSEEK_3 = (
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES
)


def _gpt_4(number: str, symbols: str = _SYMBOLS + r"[\r\n]*", word: str = r"\p{L}+") -> str:
    return "|".join([_CONTRACTION, _LEADER + word, number, symbols, _SPACES])


def _cased(number: str, suffix: str = "") -> str:
    """A capital starts a new word. llama.cpp tells the cases apart in ASCII only."""
    upper, lower = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"
    words = [f"{_LEADER}{upper}*{lower}+{suffix}", f"{_LEADER}{upper}+{lower}*{suffix}"]
    return "|".join([*words, number, _SYMBOLS + r"[\r\n/]*", _SPACES])


_NAMES = {
    "default": Family((f"[{_OPERATORS}]+", _GPT_2, _DIGITS, _THREE_DIGITS)),
    "falcon": Family((f"[{_OPERATORS}`]+", _GPT_2, _THREE_DIGITS)),
    "gpt-2 phi-2 mpt olmo jais gigachat a.x-4.0 mellum trillion granite-docling exaone4": Family(
        (_GPT_2,)
    ),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": Family(
        (_DIGIT, _GPT_2)
    ),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2": Family(
        (_gpt_4(_UP_TO_3_DIGITS),), whole_words=True, starts=True
    ),
    "smaug-bpe dbrx chatglm-bpe": Family((_gpt_4(_UP_TO_3_DIGITS),)),
    "qwen2 deepseek-r1-qwen stablelm2 megrez kormo hunyuan solar-open": Family((_gpt_4(_DIGIT),)),
    "qwen35": Family((_gpt_4(_DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"[\p{L}\p{M}]+"),)),
    "seed-coder": Family((_gpt_4(_DIGIT, _SYMBOLS),)),
    "minicpm5": Family((_UP_TO_3_DIGITS, _gpt_4(_DIGITS)), whole_words=True),
    "tekken pixtral": Family((_cased(_DIGIT),), whole_words=True, starts=True),
    "gpt-4o llama4 kanana2": Family((_cased(_UP_TO_3_DIGITS, f"(?:{_CONTRACTION})?"),)),
    "bloom poro-chat gpt3-finnish": Family((_BLOOM,)),
    "viking": Family((_BLOOM, _DIGIT)),
    "deepseek-llm": Family(
        (_LINE_END, _DEEPSEEK_LETTERS, _DEEPSEEK_PUNCTUATION, r"\s+\z", _DEEPSEEK_SCRIPTS, _DIGITS)
    ),
    "deepseek-coder": Family((_LINE_END, r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_SCRIPTS, _DIGIT)),
    "deepseek-v3": Family((_UP_TO_3_DIGITS, r"[\u4e00-\u9fa5\u3040-\u30ff]+", _DEEPSEEK_3)),
}
FAMILIES = {name: family for names, family in _NAMES.items() for name in names.split()}


def family_of(name: str) -> Family:
    """Raises `ModelError` for a name that is unknown, as a guess would give other tokens."""
    if name not in FAMILIES:
        raise ModelError(
            f"the pre-tokenizer {name!r} is not supported: use the model's safetensors, which "
            f"come with their own. A GGUF file may name {', '.join(sorted(FAMILIES))}"
        )
    return FAMILIES[name]
