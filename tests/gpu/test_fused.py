"""Each schedule of the elementwise, tiled and rows kernels, and its edges."""

import dataclasses

import numpy as np
import pytest
import scipy.special

import crosswire as cw
from crosswire import gpu
from crosswire.gpu.common.steps import evaluate_outputs
from crosswire.gpu.fused import elementwise, row_schedules, rows, tiled
from crosswire.lang import ir, local_id
from crosswire.lang.builder import Builder
from crosswire.plugin import Device, Spec, program
from crosswire.testing.calls import fused
from crosswire.testing.samples import LAYOUTS, Sample

on_one_model = pytest.mark.parametrize("gpu_model", ["narrow"], indirect=True)


def noise(*shape, dtype=np.float32, seed=0):
    return (3 * np.random.default_rng(seed).normal(size=shape)).astype(dtype)


def routed(name, function, *args):
    """The function's results in NumPy, once it is known that this one kernel gives them."""
    assert [route.kernel.name for route in cw.explain(function, *args).routes] == [name]
    result = function(*args)
    return [*map(cw.to_numpy, result)] if isinstance(result, tuple) else cw.to_numpy(result)


def schedule_of(function, *args):
    (route,) = cw.explain(function, *args).routes
    across, along = rows.fold_program(route.call)
    return row_schedules.schedule(route.call, across, along, row_schedules.walks_of(along))[0]


def assert_rounded(got, right):
    eps = np.finfo(got.dtype).eps if got.itemsize == 2 else 32 * np.finfo(got.dtype).eps
    np.testing.assert_allclose(got, right, eps, np.finfo(got.dtype).smallest_subnormal)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((131, 70), (1, 0), np.float16),
        ((1500, 3), (1, 0), np.int8),
        ((3, 65, 2, 67), (2, 0, 3, 1), np.complex64),
    ],
)
def test_an_input_across_the_output_is_transposed_in_tiles(gpu_model, shape, axes, dtype):
    x = noise(*shape, dtype=dtype)
    y = noise(*x.transpose(axes).shape, dtype=dtype, seed=1)
    across = cw.permute_dims(cw.asarray(x), axes)
    got = routed("elementwise, tiled", cw.add, cw.asarray(y), across)
    np.testing.assert_array_equal(got, y + x.transpose(axes))


def test_a_tile_serves_positions_numbers_and_several_outputs(gpu_model):
    def formula(f, x, y, number):
        return f("add", f("index", dtype=cw.int64), x), f("less", y, number, dtype=cw.bool)

    x, y = noise(70, 90, dtype=np.int64), noise(70, 90, dtype=np.int64, seed=1)
    args = cw.asarray(x).T, cw.asarray(y)[::-1].T, 2
    total, less = routed("elementwise, tiled", lambda *args: fused(formula, *args), *args)
    np.testing.assert_array_equal(total, np.arange(x.size).reshape(90, 70) + x.T)
    np.testing.assert_array_equal(less, y[::-1].T < 2)


@on_one_model
@pytest.mark.parametrize(
    ("shape", "name"),
    [((70, 90), "elementwise, tiled"), ((40, 40), "elementwise"), ((900, 9), "elementwise")],
)
def test_a_copy_takes_tiles_unless_it_is_small_or_its_rows_are_short(gpu_model, shape, name):
    x = noise(*shape[::-1])
    given, target = cw.asarray(x).T, cw.empty(shape, dtype=cw.float32)
    copy = elementwise.copier(given._spec, target._spec)
    copy.run(given._handle, target._handle)
    assert copy.name == name
    np.testing.assert_array_equal(cw.to_numpy(target), x.T)


@on_one_model
def test_a_copy_of_16_bit_floats_keeps_every_bit_at_any_alignment(gpu_model):
    bits = np.arange(2**16, dtype=np.uint16)
    x = cw.asarray(bits.view(np.float16))
    for start in 0, 3:
        got = cw.to_numpy(cw.asarray(x[start:], copy=True))
        np.testing.assert_array_equal(got.view(np.uint16), bits[start:])


@pytest.mark.parametrize(("is_aligned_run", "roots"), [(True, 2), (False, 4)])
def test_neighbours_share_what_follows_from_their_halved_position(is_aligned_run, roots):
    f = program.Builder([])
    half = f("bitwise_right_shift", f("index", dtype=cw.int64), f.constant(1, cw.int64))
    steps, builder = f.finish(f("sqrt", f.cast(half, cw.float32))), Builder(ir.Target(), 64)
    with builder.tracing():
        evaluate_outputs(steps, [], 4, lambda i: 4 * local_id() + i, is_aligned_run)
    assert [statement.op for statement in builder.body].count("sqrt") == roots


@on_one_model
def test_new_lengths_do_not_ask_for_a_kernel_again(gpu_model, monkeypatch):
    x = noise(3000, 2)
    table, flat = cw.asarray(x), cw.asarray(x.ravel())
    two, asked, plain = cw.asarray(np.float32(2)), [], elementwise.kernel
    monkeypatch.setattr(elementwise, "kernel", lambda call: asked.append(call) or plain(call))
    for n in 11, 1025, 1, 2999, 4:
        np.testing.assert_array_equal(cw.to_numpy(flat[:n] * 2), x.ravel()[:n] * 2)
        np.testing.assert_array_equal(cw.to_numpy(table[:n] - two), x[:n] - 2)
    for n in 11, 1025, 2999:
        np.testing.assert_array_equal(cw.to_numpy(table[:n, 1] / 2), x[:n, 1] / 2)
    assert len(asked) == 3


@on_one_model
def test_a_kernel_is_not_resized_for_other_strides_or_wider_indices(gpu_model):
    def spec(length, stride=1):
        return Spec(gpu_model, cw.int8, (length,), (stride,))

    resize = elementwise.copier(spec(9, 2), spec(9)).resize
    assert resize((spec(2**28, 2),), spec(2**28))
    for given in spec(2**29, 2), spec(9, 3), spec(9), spec(9, 0):
        assert resize((given,), spec(given.size)) is None
    assert resize((spec(1),), spec(9)) is None


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "name", "facts"),
    [
        ((777, 5), 1, np.float32, "rows in registers", {"stages": True}),
        ((9, 1024), 1, np.float32, "rows in registers", {"width": 4, "apart": 1}),
        ((11, 1021), 1, np.float16, "rows in registers", {"peels": True}),
        ((150, 45), 0, np.float32, "rows in registers", {"width": 1}),
        ((2, 33001), 1, np.float32, "rows streamed", {}),
        ((1, 270001), 1, np.float16, "rows in parts", {"peels": True}),
        ((17001, 7), 0, np.float32, "rows in parts", {"apart": 8}),
    ],
)
def test_each_schedule_gives_the_softmax(gpu_model, shape, axis, dtype, name, facts):
    def softmax(x):
        return cw.nn.softmax(x, axis=axis)

    # A fixed number of compute units, as the schedule depends on it.
    device = Device(
        gpu_model.runtime, gpu_model.index, dataclasses.replace(gpu_model.info, compute_units=4)
    )
    x = noise(*shape, dtype=dtype)
    given = cw.asarray(x, device=device)
    assert facts.items() <= schedule_of(softmax, given)._asdict().items()
    assert_rounded(routed(name, softmax, given), scipy.special.softmax(x.astype(float), axis))


@on_one_model
def test_long_rows_that_lie_across_memory_in_the_input_alone_are_copied_first(gpu_model):
    x = noise(9001, 64, dtype=np.float32)
    given = cw.asarray(x).T
    assert cw.explain(cw.nn.softmax, given).routes[0].kind == "convert"
    assert_rounded(cw.to_numpy(cw.nn.softmax(given)), scipy.special.softmax(x.T.astype(float), 1))


@pytest.mark.parametrize("gpu_model", ["wide"], indirect=True)
@pytest.mark.parametrize(("length", "dtype"), [(20004, np.float32), (27261, np.float16)])
def test_work_items_that_hold_much_store_it_in_rounds(gpu_model, length, dtype):
    if gpu_model.info.work_group_size < 1024 or gpu_model.info.sub_group_size < 32:
        pytest.skip("smaller groups stream these rows")

    def function(x, weight):
        return fused(centred, x, weight, axis=1)

    x, weight = noise(2, 3, length, dtype=dtype)
    given = cw.asarray(x), cw.asarray(weight)
    assert schedule_of(function, *given).rounds > 1
    expected = (x - x.min(1, keepdims=True)) * weight
    np.testing.assert_array_equal(routed("rows in registers", function, *given), expected)


def centred(f, x, weight):
    return f("multiply", f("subtract", x, f("min", x)), weight)


@on_one_model
@pytest.mark.parametrize(("dtype", "length"), [(np.int8, 301), (np.float16, 301), (np.int16, 304)])
def test_operands_may_be_out_of_step_with_the_output(gpu_model, dtype, length):
    x, weight = noise(17, length + 17, dtype=dtype), noise(length + 17, dtype=dtype, seed=1)
    whole = cw.asarray(x), cw.asarray(weight)
    for start in range(17):
        part = ..., slice(start, start + length)
        args = [each[part] for each in whole]
        got = routed("rows in registers", lambda *args: fused(centred, *args, axis=1), *args)
        np.testing.assert_array_equal(got, (x[part] - x[part].min(1)[:, None]) * weight[part])


@on_one_model
def test_wide_weights_are_shifted_beside_a_peeled_narrow_row(gpu_model):
    x, weight = noise(9, 301, dtype=np.float16), noise(301, seed=1)
    args, wide = (cw.asarray(x), cw.asarray(weight)), x.astype(float)
    assert schedule_of(cw.nn.rms_norm, *args).peels
    got = cw.to_numpy(cw.nn.rms_norm(*args, eps=0.5))
    assert_rounded(got, wide / np.sqrt((wide**2).mean(1, keepdims=True) + 0.5) * weight)


@on_one_model
def test_tiles_and_rows_work_with_64_bit_indices(gpu_model, monkeypatch):
    for module in rows, tiled:
        monkeypatch.setattr(module, "index_dtype", lambda call: np.dtype(np.int64))
    x = noise(13, 71, 303, dtype=np.int16)
    given = cw.asarray(x)
    got = routed("elementwise, tiled", cw.add, cw.zeros((13, 303, 71), dtype=cw.int16), given.mT)
    np.testing.assert_array_equal(got, x.transpose(0, 2, 1))
    for shape, name in ((923, 303), "rows in registers"), ((1, x.size), "rows in parts"):
        own, right = cw.reshape(given, shape), x.reshape(shape)
        got = routed(name, lambda x: fused(centred, x, x, axis=1), own)
        np.testing.assert_array_equal(got, (right - right.min(1)[:, None]) * right)


def many_totals(f, x, per_row):
    """Six totals in one pass, one more in a second, and the position."""
    position = f.cast(f("index", dtype=cw.int64), f.dtype(x))
    totals = [f(op, each) for op in ("min", "max", "sum") for each in (x, position)]
    total = f("prod", f("bitwise_or", f("add", x, totals[0]), f.constant(1, f.dtype(x))))
    for each in totals:
        total = f("bitwise_xor", total, each)
    return f("add", f("add", total, per_row), f("multiply", x, position)), total


def many_totals_in_numpy(x, per_row, axis):
    position, own = np.arange(x.size).reshape(x.shape).astype(x.dtype), {"keepdims": True}
    ops = np.minimum, np.maximum, np.add
    totals = [op.reduce(each, axis, x.dtype, **own) for op in ops for each in (x, position)]
    total = np.prod((x + totals[0]) | 1, axis, x.dtype, **own)
    total = np.bitwise_xor.reduce([total, *totals])
    return [total + per_row + x * position, total]


def assert_many_totals(shape, axis, dtype, layout="dense"):
    across = tuple([1 if i == axis else n for i, n in enumerate(shape)])
    samples = [
        Sample(dtype, each, "rng.integers(0, 99, shape)", layout) for each in (shape, across)
    ]
    got = fused(many_totals, *[each.array() for each in samples], axis=axis)
    right = many_totals_in_numpy(*[each.host() for each in samples], axis)
    for ours, theirs in zip(got, right, strict=True):
        np.testing.assert_array_equal(cw.to_numpy(ours), theirs, f"{samples[0]}, axis {axis}")


@on_one_model
@pytest.mark.parametrize(("shape", "axis"), [((5, 700), 1), ((3, 50, 9), 1), ((1, 40000), 1)])
def test_many_totals_positions_and_outputs_for_each_row(gpu_model, shape, axis):
    assert_many_totals(shape, axis, np.int32)


@on_one_model
def test_a_complex_product_along_a_row_does_not_overflow_on_the_way(gpu_model):
    x = np.tile(np.repeat(np.complex64([4j, -0.25j]), 500), (3, 1))
    got = fused(lambda f, x: f("multiply", x, f("prod", x)), cw.asarray(x), axis=1)
    np.testing.assert_array_equal(cw.to_numpy(got), x)


@on_one_model
def test_totals_of_one_pass_go_to_the_reduction_kernel(gpu_model):
    def squares(x):
        return fused(lambda f, x: f("negative", f("sum", f("square", x))), x, axis=0)

    x = noise(20, 300, dtype=np.int32)
    got = routed("reduce by columns", squares, cw.asarray(x))
    np.testing.assert_array_equal(got, -(x * x).sum(0, keepdims=True))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_random_shapes_and_layouts_on_the_smallest_limits(gpu_model, seed):
    rng = np.random.default_rng(seed)
    least = {"work_group_size": 64, "local_memory": 16 << 10} if seed % 2 else {}
    info = dataclasses.replace(gpu_model.info, compute_units=int(rng.choice([1, 132])), **least)
    with cw.use(Device(gpu_model.runtime, gpu_model.index, info)) as device:
        assert gpu.limits(device).units == info.compute_units
        for _ in range(3):
            sizes = np.diff(np.sort([0, *rng.uniform(0, 17, rng.integers(3)), 17]))
            shape, layout = tuple([int(2**n) for n in sizes]), rng.choice(list(LAYOUTS))
            dtype = rng.choice(["int8", "uint16", "int32", "int64"])
            assert_many_totals(shape, int(rng.integers(len(shape))), dtype, str(layout))
            x, y = Sample(dtype, shape, layout=str(layout)), Sample(dtype, shape)
            np.testing.assert_array_equal(cw.to_numpy(y.array() - x.array()), y.host() - x.host())
