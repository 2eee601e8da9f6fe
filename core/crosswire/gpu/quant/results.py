"""Where a product's sums go: through its epilogue to the output, or first to scratch in parts."""

from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import epilogues
from crosswire.gpu.quant.layers import sizes
from crosswire.kernels.launches import Run
from crosswire.lang import Value
from crosswire.plugin import Call, DType
from crosswire.plugin.dtypes import float32
from crosswire.plugin.layout import ceil_div

GROUP = 256


class Results(NamedTuple):
    """``out`` is ``tokens`` by ``length``. If the columns are cut, sums go to ``parts`` first."""

    out: Any
    parts: Any
    tokens: Any
    length: Any

    def others_at(self, place: Any) -> list[Value]:
        """The loads that `store` needs. No load may pass a store, so these are best made early."""
        return epilogues.others_at(self.out, place) if self.parts is None else []

    def store(self, place: Any, sums: list[Value], others: list[Value], part: Any) -> None:
        """One element, from its sum in each half of the rows."""
        if self.parts is None:
            epilogues.plain(self.out)[place] = epilogues.finished(self.out, sums, others)
        else:
            for half, value in enumerate(sums):
                self.plane(part * len(sums) + half)[place] = value

    def plane(self, number: Any) -> Any:
        return self.parts + number * (self.tokens * self.length)


def quant_join(results: Results, parts: Value, *, halves: int) -> None:
    place, whole = (
        lang.group_id() * lang.group_size() + lang.local_id(),
        results._replace(parts=None),
    )
    if place < results.tokens * results.length:
        sums, others = [lang.cast(0, float32)] * halves, whole.others_at(place)
        for part in lang.loop(0, parts, unroll=8):
            sums = [x + results.plane(part * halves + half)[place] for half, x in enumerate(sums)]
        whole.store(place, sums, others, 0)


def joining(call: Call, results: Results, parts: int, index: DType) -> Run:
    """The launch that makes the output from ``results.parts``."""
    group, (tokens, length, gated) = min(GROUP, gpu.limits(call.device).group), sizes(call)
    grid = ceil_div(tokens * length, group), group
    return gpu.launch(call.device, quant_join, *grid, results, parts, index=index, halves=1 + gated)
