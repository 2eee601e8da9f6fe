"""Kernels for programs without reductions: one op, a copy, or a chain that ``jit`` has fused."""

from functools import cache, lru_cache

from crosswire.kernels import cgen
from crosswire.kernels.programs import Scalars, parameters
from crosswire.plugin import Call, Device, DType, Kernel, Program, Shape, Spec
from crosswire.plugin.call import OPS
from crosswire.plugin.layout import Loops, ceil_div, fold_program, next_power_of_two
from crosswire.plugin.spec import row_major
from crosswire_cuda.common.loops import ACCESS_BYTES, index_dtype, packed
from crosswire_cuda.device.compile import Function, function, source
from crosswire_cuda.device.launch import launcher
from crosswire_cuda.fused.complexes import WithCuPy

# The sizes were set by copies and sums of 2^24 values, transposed or not, on an H200.
BLOCK = 256
FILLING_BLOCK = 512
"""Without loads, blocks of the usual size end faster than the card starts them."""
TILED_BLOCK = 512
LONG_PROGRAM = 24
"""Steps past which arithmetic hides the loads, so that unrolling only slows the compiler."""
LONG_PROGRAM_PACK = 4
TILE_SIDE = 64
TILE_BYTES = 16 << 10
"""Of all the inputs together."""
SHORTEST_TURNED_ROW = 16
CACHED_SPAN = 2048
"""Elements within which the first-level cache turns an input as well as shared memory does."""


def kernel(call: Call) -> Kernel:
    loops, _ = fold_program(call)
    return _tiled(call, loops) or _flat(call, loops)


@lru_cache(maxsize=256)
def copier(given: Spec, target: Spec) -> Kernel:
    """The kernel that copies an array, into another layout or dtype."""
    astype = OPS["astype"]
    return kernel(astype.rule(astype, target.device, given, dtype=target.dtype, out=target))


def _flat(call: Call, loops: Loops) -> Kernel:
    assert call.program is not None
    operands, (shape, strides), size = (*call.inputs, *call.outputs), loops, loops.size
    sizes = [spec.itemsize for spec in operands if not spec.scalar]
    block = FILLING_BLOCK if len(sizes) == len(call.outputs) else BLOCK
    pack = ACCESS_BYTES // max(sizes)
    if len(call.program.steps) > LONG_PROGRAM:
        pack = min(pack, LONG_PROGRAM_PACK)
    dense = row_major(shape)
    accesses = tuple(["DENSE" if own == dense else _access(shape, own, pack) for own in strides])
    index, grid = index_dtype(call), ceil_div(size, block * pack)
    code = _function(call, "elementwise", accesses, loops, index, BLOCK=block, PACK=pack)
    run = launcher(code, grid, block, operands, index.type(size), packed(loops, index))
    return Kernel(run, "elementwise", capturable=True)


def _access(shape: Shape, strides: Shape, pack: int) -> str:
    if shape == (1,):
        return "DENSE"
    if not any(strides) or (strides[-1] == 0 and shape[-1] % pack == 0):
        return "REPEATED"
    return "PACKED" if strides[-1] == 1 and shape[-1] % pack == 0 else "STRIDED"


def _tiled(call: Call, loops: Loops) -> Kernel | None:
    """The kernel that turns inputs in shared memory, if one of them needs it."""
    assert call.program is not None
    shape, count = loops.shape, len(call.inputs)
    if len(shape) == 1 or shape[-1] < SHORTEST_TURNED_ROW:
        return None
    fastest = [_fastest_loop(strides) for strides in loops.strides[:count]]
    axis = min(fastest, default=len(shape) - 1)
    each = sum([spec.dtype.itemsize for spec in call.inputs if not spec.scalar])
    area = min(next_power_of_two(TILE_BYTES // max(each, 1) + 1) // 2, TILE_SIDE**2)
    span = row_major(shape)[axis] * shape[axis]
    if axis == len(shape) - 1 or span <= CACHED_SPAN or area < TILED_BLOCK:
        return None
    if len(call.program.steps) > LONG_PROGRAM:
        area = min(area, 2 * TILED_BLOCK)
    # As square as the two loops allow.
    side = TILE_SIDE if 2 * area >= TILE_SIDE**2 else TILE_SIDE // 2
    tall = min(next_power_of_two(shape[axis]), area // min(next_power_of_two(shape[-1]), side))
    wide = area // tall
    others = [i for i in range(len(shape) - 1) if i != axis]
    plane, outer = _some(loops, [axis, len(shape) - 1]), _some(loops, others)
    accesses = ["STRIDED"] * len(loops.strides)
    accesses[:count] = ["TURNED" if own == axis else "STRIDED" for own in fastest]
    index, operands = index_dtype(call), (*call.inputs, *call.outputs)
    code = _function(
        call, "tiled", tuple(accesses), outer, index, BLOCK=TILED_BLOCK, TALL=tall, WIDE=wide
    )
    grid = outer.size * ceil_div(shape[axis], tall) * ceil_div(shape[-1], wide)
    run = launcher(code, grid, TILED_BLOCK, operands, packed(plane, index), packed(outer, index))
    return Kernel(run, "elementwise, tiled", capturable=True)


def _fastest_loop(strides: Shape) -> int:
    """Where an operand's neighbours lie. One that the innermost loop repeats needs no turning."""
    if not strides[-1]:
        return len(strides) - 1
    return min((i for i, s in enumerate(strides) if s), key=lambda i: (abs(strides[i]), -i))


def _some(loops: Loops, axes: list[int]) -> Loops:
    if not axes:
        return Loops((1,), ((0,),) * len(loops.strides))
    strides = [tuple([operand[axis] for axis in axes]) for operand in loops.strides]
    return Loops(tuple([loops.shape[axis] for axis in axes]), tuple(strides))


def _function(
    call: Call, name: str, accesses: tuple[str, ...], loops: Loops, index: DType, **sizes: int
) -> Function:
    assert call.program is not None
    scalars = tuple([spec.scalar for spec in call.inputs])
    depth = len(loops.shape)
    return _compiled(call.device, call.program, scalars, name, accesses, depth, index, **sizes)


@cache
def _compiled(
    device: Device,
    program: Program,
    scalars: Scalars,
    name: str,
    accesses: tuple[str, ...],
    depth: int,
    index: DType,
    **sizes: int,
) -> Function:
    code = _code(name, program, scalars, accesses)
    defines: dict[str, str | int] = {
        "INDEX": cgen.ctype(index),
        "DEPTH": depth,
        "OPERANDS": len(accesses),
        **sizes,
    }
    if not cgen.can_write(program):
        return WithCuPy(device, code, name, **defines)
    return function(device, code, name, contract=False, follows=True, **defines)


def _code(name: str, program: Program, scalars: Scalars, accesses: tuple[str, ...]) -> str:
    inputs, outputs, kept, steps, stores = [], [], [], [], []
    for k, (dtype, scalar) in enumerate(zip(program.inputs, scalars, strict=True)):
        given = f"a{k}" if scalar else cgen.load(dtype, f"IN({k})")
        steps.append(f"const {cgen.ctype(dtype)} v{k} = {given};")
        if not scalar:
            inputs.append(f"X({k}, {cgen.storage(dtype)}, {accesses[k]})")
    paired = _paired(program, accesses) if accesses[-1] == "DENSE" else ()
    for value, step in program.numbered():
        if value in paired:
            kept.append(f"{cgen.ctype(step.dtype)} v{value};")
            steps.append(f"if (i % 2 == 0) v{value} = {cgen.expression(program, step)};")
        else:
            steps.append(cgen.statement(program, value, "POSITION"))
    for k, number in enumerate(program.outputs, len(scalars)):
        dtype = program.dtypes[number]
        outputs.append(f"X({k}, {cgen.storage(dtype)}, {accesses[k]})")
        stores.append(f"OUT({k}) = {cgen.store(dtype, f'v{number}')};")
    return (
        f"#define PARAMETERS {parameters(program, scalars)}\n"
        f"#define INPUTS(X) {' '.join(inputs)}\n"
        f"#define OUTPUTS(X) {' '.join(outputs)}\n"
        f"#define POSITION_ACCESS {accesses[-1]}\n"
        f"#define PAIRED {' '.join(kept)}\n"
        f"#define COMPUTE {' '.join(steps + stores)}\n{source(f'fused/{name}.cu')}"
    )


def _paired(program: Program, accesses: tuple[str, ...]) -> set[int]:
    """The steps made of half the position, which two neighbours share: a normal draw's radius."""
    count = len(program.inputs)
    shared = {k for k, access in enumerate(accesses[:count]) if access == "REPEATED"}
    positions, paired = set[int](), set[int]()
    for value, (op, args, dtype, _) in program.numbered():
        if op == "index" or (op == "astype" and args[0] in positions and dtype.kind in "iu"):
            positions.add(value)
        elif op == "bitwise_right_shift" and args[0] in positions:
            if args[1] >= count and program.step(args[1]).value > 0:
                paired.add(value)
        elif paired.intersection(args) and (shared | paired).issuperset(args):
            paired.add(value)
        elif op == "constant":
            shared.add(value)
    return paired
