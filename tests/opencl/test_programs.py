"""Building kernels: errors, limits, binaries, and the dialects of GPUs that are not here."""

import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu, lang
from crosswire.errors import PluginError
from crosswire.gpu import compiling
from crosswire.plugin import dtypes

cl = pytest.importorskip("pyopencl")
from crosswire_opencl import api  # noqa: E402

GROUP = 64
PARAMETERS = "(global int* out, long offset)"
SEVEN = gpu.Source("seven", f"kernel void seven{PARAMETERS} {{ *out = 7; }}", 1, 1, 8, 0, 0, False)


def test_a_kernel_that_does_not_build_shows_the_compilers_log(fresh):
    with pytest.raises(PluginError, match=r"(?s)opencl:0 could not build the kernel seven.*'oops'"):
        compiling.loaded(fresh, SEVEN._replace(text=SEVEN.text.replace("7", "oops")))


def test_too_many_arguments_are_declined(fresh):
    with pytest.raises(cw.UnsupportedError, match="bytes of arguments"):
        compiling.loaded(fresh, SEVEN._replace(buffers=10_000))


def test_a_built_kernel_that_needs_smaller_groups_is_declined(fresh):
    with pytest.raises(cw.UnsupportedError, match="work-groups of 1048576, and as built"):
        fresh.runtime.load(fresh, b"", SEVEN._replace(group_size=1 << 20))


@pytest.mark.parametrize("binary", ["whole", b"from another driver", b""])
def test_a_binary_is_used_where_the_driver_takes_it_and_else_the_text(fresh, binary):
    backend, source = fresh.runtime, SEVEN
    if binary == "whole":
        binary, source = backend.compile(fresh, SEVEN), SEVEN._replace(text="no kernel")
    out = cw.zeros(1, dtype=cw.int32)
    backend.launcher(fresh, backend.load(fresh, binary, source), (1, 1, 1))([out._handle], bytes(8))
    assert int(out[0]) == 7


def test_nothing_is_cached_but_by_crosswire_and_a_second_process_compiles_nothing(python, tmp_path):
    script = """
        import warnings
        warnings.simplefilter("error")
        backend, compiled = cw.device().runtime, []
        plain = backend.compile
        backend.compile = lambda *args: compiled.append(1) or plain(*args)
        print(cw.asarray([1, 2]) * 3, len(compiled))
    """
    home = tmp_path / "home"
    places = {"XDG_CACHE_HOME": str(home), "CROSSWIRE_CACHE": "", "POCL_CACHE_DIR": str(tmp_path)}
    assert python(script, **places) + python(script, **places) == ["[3 6] 1", "[3 6] 0"]
    assert [folder.name for folder in home.iterdir()] == ["crosswire"]


def test_denormal_numbers_and_exact_quotients_are_kept_where_the_driver_offers_them(opencl):
    for index, _ in enumerate(opencl.runtime.devices()):
        device = cw.device(f"opencl:{index}")
        offered = device.runtime.native(device).single_fp_config
        a, b = np.random.default_rng(0).random((2, 4096), np.float32)
        x, y = cw.asarray(a, device=device), cw.asarray(b, device=device)
        assert offered & cl.device_fp_config.DENORM or device.info.kind != "emulator"
        if offered & cl.device_fp_config.DENORM:
            assert np.array_equal(cw.to_numpy(x * 1e-40), a * np.float32(1e-40))
        if offered & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            assert np.array_equal(cw.to_numpy(cw.sqrt(x / y)), np.sqrt(a / b))


def test_the_uuid_is_read_from_the_driver(opencl):
    native = opencl.runtime.native(opencl)
    assert api.device_info(native, cl.device_info.NAME).rstrip(b"\0").decode() == native.name
    assert bool(opencl.info.uuid) == ("cl_khr_device_uuid" in native.extensions)


def everything(values, halves, out):
    """Uses each operation in which the dialects differ."""
    me = lang.local_id()
    x = values[me]
    out[me] = lang.shuffle(x, 3) + lang.shuffle_xor(x, 1) + lang.shuffle_up(x, 1)
    halves[me] = lang.apply("maximum", halves[me].astype(dtypes.float32), 2).astype(dtypes.float16)
    lang.sub_group_barrier()
    lang.atomic_add(out + GROUP, lang.count_ones(lang.ballot(x > 0)))


def text_in(dialect):
    class Described:
        runtime = SimpleNamespace(dialect=lambda _: dialect)

    kinds = enumerate((dtypes.int32, dtypes.float16, dtypes.int32))
    forms = tuple(gpu.Operand(number, dtype) for number, dtype in kinds)
    return compiling.source_of(Described, everything, forms, (), GROUP, dtypes.int32, False)


@pytest.mark.parametrize(
    ("dialect", "options", "wanted"),
    [
        (
            gpu.dialects.opencl("cl_khr_fp64", 32, 90, offsets=True),
            "--target=nvptx64-nvidia-nvcl -march=sm_80 -cl-std=CL1.2 -fasm",
            "shfl.sync.bfly.b32",
        ),
        (
            gpu.dialects.opencl("cl_khr_fp16 cl_khr_subgroup_shuffle", 32, offsets=True),
            "--target=amdgcn-amd-amdhsa -mcpu=gfx1030 -nogpulib -cl-std=CL2.0 "
            "-Dcl_khr_subgroup_shuffle",
            "sub_group_shuffle_xor",
        ),
    ],
    ids=["nvidia", "amd"],
)
def test_clang_compiles_the_dialects_of_other_gpus(dialect, options, wanted):
    clang = next(filter(shutil.which, ["clang", *(f"clang-{n}" for n in range(22, 13, -1))]), None)
    if clang is None:
        pytest.skip("needs Clang")
    command = [clang, "-x", "cl", "-O1", "-S", *options.split(), "-o", "-", "-"]
    done = subprocess.run(command, input=text_in(dialect).text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert wanted in done.stdout


def test_khronos_shuffles_give_what_they_should(fresh):
    if "cl_khr_subgroup_shuffle" not in (extensions := fresh.runtime.native(fresh).extensions):
        pytest.skip("needs Khronos's shuffles")
    # The attribute of the plugin's own dialect fixes the size of sub-groups.
    backend, lanes = fresh.runtime, fresh.info.sub_group_size
    others = extensions.replace("cl_intel_required_subgroup_size", "")
    dialect = gpu.dialects.opencl(others, lanes, offsets=True, kernel=backend.dialect(fresh).kernel)
    source = text_in(dialect)
    assert "intel_sub_group_shuffle" not in source.text
    host = np.arange(GROUP, dtype=np.int32) ** 2
    arrays = cw.asarray(host), cw.zeros(GROUP, dtype=cw.float16), cw.zeros(65, dtype=cw.int32)
    launch = backend.launcher(fresh, compiling.loaded(fresh, source), (1, 1, 1))
    launch([x._handle for x in arrays], bytes(source.number_bytes))
    rows, got = host.reshape(-1, lanes), cw.to_numpy(arrays[2])
    expected = rows[:, 3:4] + rows[:, np.arange(lanes) ^ 1] + np.roll(rows, 1, axis=1)
    assert np.array_equal(got[:GROUP].reshape(-1, lanes)[:, 1:], expected[:, 1:])
    assert got[GROUP] == (GROUP - 1) * lanes
