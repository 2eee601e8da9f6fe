"""Chooses a format for each tensor of a model that is quantised as it is loaded."""

import gguf

_FOR_NARROW_ROWS = {"Q2_K": "Q4_0", "Q3_K": "Q4_0", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def fitting(format: str, width: int) -> str | None:
    """The format, or else a finer one whose blocks fill a row of this width, if there is one."""
    for each in (format, _FOR_NARROW_ROWS.get(format, "IQ4_NL")):
        if width % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[each]][0] == 0:
            return each
    return None
