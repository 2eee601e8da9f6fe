"""Jacobi's method for the smallest matrices: one to a work-item, all in registers.

Matrices pass through shared memory, so that a group reads and writes whole cache lines. A
work-item keeps the diagonal, the strict lower triangle and the vectors. It sweeps until its own
matrix is diagonal, so its results do not depend on its neighbours.
"""

from itertools import combinations
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.linalg.eigh import numbers
from crosswire.gpu.linalg.eigh.batches import Sizes
from crosswire.gpu.linalg.scalars import squared
from crosswire.kernels.scaled import stretched
from crosswire.lang import Pointer, Value
from crosswire.plugin import Call, Kernel
from crosswire.plugin.layout import ceil_div

# Both were set on an H200, by timing batches of 1 to 10,000.
LARGEST = {"f": 10, "d": 9, "F": 8, "D": 7}
"""By dtype. Past this size, too much of a matrix and its vectors spills from the registers."""
GROUP = 32

MOST_SWEEPS = 128
FEW_BYTES = 400
"""A state of this size fits 128 registers, of which a compiler left alone would take more."""


class _State(NamedTuple):
    diagonal: list[Any]
    lower: dict[tuple[int, int], Any]
    columns: list[list[Any]]
    """The vectors, which are empty if they are not wanted."""


def jacobi(x: Pointer, values: Pointer, vectors: Pointer | None, batch: Value, *, n: int) -> None:
    item, group, area, pitch = lang.local_id(), lang.group_size(), n * n, n * n | 1
    if (n * (n + 1) // 2 + area * (vectors is not None)) * x.dtype.itemsize <= FEW_BYTES:
        lang.keep_resident(512 // group)
    first = lang.group_id() * group
    count = min(group, batch - first)
    staged, staged_values = (
        lang.shared(x.dtype, group * pitch),
        lang.shared(values.dtype, group * n),
    )
    for step in lang.loop(0, area, unroll=area):
        i = item + step * group
        entry = x[first * area + i] if i < count * area else 0
        staged[i // area * pitch + i % area] = entry
    lang.barrier()

    own = staged + item * pitch
    state, unit, enough = _loaded(own, n, vectors is not None)
    for _ in lang.loop(0, MOST_SWEEPS, unroll=1):
        if sum(map(squared, state.lower.values())) <= enough:
            break
        state = _swept(state, enough / 4)

    for j, (value, column) in enumerate(zip(state.diagonal, state.columns, strict=True)):
        rank = sum([numbers.sorts_before(state.diagonal[i], i, value, j) for i in range(n)])
        staged_values[item * n + rank] = value * unit
        # Each rotation's cosine is off by a rounding, which adds up in the length alone.
        correction = (3 - sum(map(squared, column))) / 2
        for row, entry in enumerate(column):
            own[row * n + rank] = numbers.marked(stretched(entry, correction), unit)
    lang.barrier()
    for i in range(item, count * n, group):
        values[first * n + i] = staged_values[i]
    if vectors is not None:
        for i in range(item, count * area, group):
            vectors[first * area + i] = staged[i // area * pitch + i % area]


@lang.compile_time
def _loaded(matrix: Pointer, n: int, vectors: bool) -> tuple[_State, Any, Any]:
    """The first state, the unit, and the sum of squares off the diagonal at which to stop."""
    given = {(i, j): matrix[i * n + j] for i in range(n) for j in range(i + 1)}
    entries, unit = _normalized(given)
    norm = sum(map(squared, entries.values()))
    state = _State(
        [entries[i, i].real for i in range(n)],
        {(i, j): entries[i, j] for j, i in combinations(range(n), 2)},
        [[lang.cast(i == j, matrix.dtype) for i in range(n * vectors)] for j in range(n)],
    )
    return state, unit, norm * (numbers.epsilon(matrix.dtype) / 4) ** 2


@lang.function
def _normalized(given: dict[tuple[int, int], Any]) -> tuple[dict[tuple[int, int], Any], Any]:
    unit = numbers.unit_of(max([numbers.magnitude(z, i == j) for (i, j), z in given.items()]))
    scale = numbers.inverse_of(unit)
    return {(i, j): numbers.normalized(z, i == j, scale) for (i, j), z in given.items()}, unit


@lang.compile_time
def _swept(state: _State, negligible: Value) -> _State:
    """After one rotation for each pair of columns."""
    d, lower, columns = list(state.diagonal), dict(state.lower), list(state.columns)
    n = len(d)

    def get(i: int, j: int) -> Any:
        return lower[i, j] if i > j else lower[j, i].conj()

    # The pairs with one sum share no row, so their angles do not wait for each other.
    for p, q in sorted(combinations(range(n), 2), key=lambda pair: sum(pair) % n):
        cosine, sine, shift = _rotation(get(p, q), (d[q] - d[p]) * 0.5, negligible)
        d[p], d[q], lower[q, p] = d[p] - shift, d[q] + shift, lang.cast(0, sine.dtype)
        for k in sorted({*range(n)} - {p, q}):
            for j, entry in zip((p, q), _rotated(get(k, p), get(k, q), cosine, sine), strict=True):
                lower[max(k, j), min(k, j)] = entry if k > j else entry.conj()
        pairs = [_rotated(x, y, cosine, sine) for x, y in zip(columns[p], columns[q], strict=True)]
        columns[p], columns[q] = [x for x, _ in pairs], [y for _, y in pairs]
    return _State(d, lower, columns)


@lang.function
def _rotation(entry: Value, half_gap: Value, negligible: Value) -> tuple[Any, Any, Any]:
    """The cosine and sine that clear an entry, and how far its two diagonal entries move apart."""
    square = squared(entry)
    radius_squared = lang.fma(half_gap, half_gap, square)
    radius = radius_squared * lang.rsqrt(radius_squared)
    pivot = half_gap + lang.apply("copysign", radius, half_gap)
    inverse = lang.approximate_reciprocal(pivot)
    # A rotation for an entry at rounding level, between equal values, undoes those before it.
    inverse = lang.where(square > negligible, inverse, 0)
    shift = inverse * square
    cosine = lang.rsqrt(lang.fma(inverse, shift, 1))
    return cosine, stretched(entry, cosine * inverse), shift


def _rotated(x: Value, y: Value, cosine: Value, sine: Value) -> tuple[Any, Any]:
    return lang.fma(-sine.conj(), y, stretched(x, cosine)), lang.fma(sine, x, stretched(y, cosine))


def kernel(call: Call, sizes: Sizes) -> Kernel:
    """For a size of at most `LARGEST`."""
    n, group = sizes.n, max(GROUP, sizes.limits.sub_group)
    staged = (n * n | 1) * sizes.dtype.itemsize + n * sizes.real.itemsize
    while group * staged > sizes.limits.shared_bytes:
        group //= 2
    x, values, vectors = [*gpu.operands(call), None][:3]
    run = gpu.launch(
        call.device,
        jacobi,
        ceil_div(sizes.batch, group),
        group,
        *(x, values, vectors, sizes.batch),
        index=index_dtype(call),
        contract=True,
        n=n,
    )
    return gpu.kernel("jacobi", run)
