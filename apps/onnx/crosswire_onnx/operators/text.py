"""Operators on strings, which are always on the host."""

from collections.abc import Sequence

import numpy as np

from crosswire_onnx.operators.table import choice, operator
from crosswire_onnx.values import Host


@operator("StringConcat", runs="anywhere")
def concat_strings(a: Host, b: Host) -> Host:
    return np.asarray(a + b, object)


@operator("StringSplit", runs="anywhere")
def split_strings(x: Host, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Host, Host]:
    parts: list[list[str]]
    parts = [text.split(delimiter or None, maxsplit) if text else [] for text in x.flat]
    counts = np.array([len(each) for each in parts], np.int64)
    width = counts.max(initial=0)
    padded = np.array([each + [""] * (width - len(each)) for each in parts], object)
    return padded.reshape(*x.shape, width), counts.reshape(x.shape)


@operator("StringNormalizer", runs="anywhere")
def normalize_strings(
    x: Host, *, case_change_action: str, is_case_sensitive: int, stopwords: Sequence[str] = ()
) -> Host:
    """Cases are Unicode's, so a model that names a locale is refused."""
    cases = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    change = choice(cases, case_change_action, "case_change_action")
    key = cases["NONE" if is_case_sensitive else "LOWER"]
    dropped = set(map(key, stopwords))  # type: ignore[call-overload]
    kept = [change(text) for text in x.flat if key(text) not in dropped]  # type: ignore[operator]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)
