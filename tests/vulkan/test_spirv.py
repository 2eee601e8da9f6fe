"""Modules for GPUs that are not here, held to Khronos's validator."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing

LAYOUT = [f"workgroupMemoryExplicitLayout{bits}" for bits in ("", "8BitAccess", "16BitAccess")]
DOTS = [f"integerDotProduct4x8BitPacked{k}Accelerated" for k in ("Signed", "MixedSignedness")]


@pytest.fixture
def validated(disguised, monkeypatch, tmp_path):
    """Gives the text of the kernels that some cases would run on a GPU, once all are valid."""
    from crosswire_vulkan.spirv import Spirv, assemble

    if "Vulkan 1.4" not in subprocess.getoutput("spirv-val --version"):
        pytest.skip("needs a spirv-val that knows Vulkan 1.4")

    def check(cases, lanes, *features, **abilities):
        device, texts = disguised(deviceType=2, vendorID=0x10DE), []
        backend = device.runtime
        usual = backend.dialect(device).abilities
        changed = {"features": usual.features | set(features), "sub_group": lanes, **abilities}
        language = Spirv(replace(usual, in_vectors=False, **changed))
        monkeypatch.setattr(backend._compilers[device], "language", language)
        monkeypatch.setattr(backend, "compile", lambda *_: b"")
        monkeypatch.setattr(backend, "load", lambda _, binary, source: texts.append(source.text))
        monkeypatch.setattr(backend, "launch", lambda *_: None)
        for case in cases:
            with cw.use(device):
                case.evaluate({name: sample.array() for name, sample in case.inputs.items()})
        for text in texts:
            (tmp_path / "kernel.spv").write_bytes(assemble(text))
            command = ["spirv-val", "--target-env", "vulkan1.3", tmp_path / "kernel.spv"]
            done = subprocess.run(command, capture_output=True, text=True)
            assert not done.returncode, f"{text.splitlines()[0]} {done.stderr}"
        return "\n".join(texts)

    return check


@pytest.mark.parametrize("lanes", [4, 64, 128])
def test_kernels_with_typed_shared_memory_are_valid_for_each_size_of_sub_group(validated, lanes):
    cases = testing.cases("sum", "argsort", "cumulative_sum", "softmax", "quant_linear", "matmul")
    modes = (("DenormPreserve", 32), ("SignedZeroInfNanPreserve", 32))
    text = validated(cases[lanes % 7 :: 14], lanes, *LAYOUT, *DOTS, float_modes=modes)
    assert all(word in text for word in ("%shared16", "GroupNonUniformShuffle", "DenormPreserve"))


def test_kernels_with_cooperative_matrices_are_valid(validated):
    cases = testing.cases("matmul", "attention", "quant_linear", "conv")
    text = validated(
        cases, 32, *LAYOUT, "shaderMaximalReconvergence", fragments=("float16", "bfloat16")
    )
    assert "OpCooperativeMatrixMulAddKHR" in text and "MaximallyReconvergesKHR" in text


def test_packed_dot_products_are_used_where_the_device_is_fast_at_them(model):
    assert model("discrete").runtime.dialect(model("discrete")).target.has("dot4")
    assert not model("bare").runtime.dialect(model("bare")).target.has("dot4")


@cw.kernel
def wander(x, turns):
    for i in cw.parallel(x.shape[0]):
        for _ in range(turns):
            x[i] = (3 * x[i] + 1) % 65537


def test_a_long_loop_is_not_cut_short(card):
    x, right = cw.asarray(np.zeros(3, np.int32)), 0
    for _ in range(70_000):
        right = (3 * right + 1) % 65537
    wander(x, 70_000)
    assert cw.to_numpy(x).tolist() == [right] * 3
