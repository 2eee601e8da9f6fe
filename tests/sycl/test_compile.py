"""Every kernel that a GPU gets is built by Intel's own compiler, for a card that need not be here.

That compiler is ``ocloc``, which comes with the driver for Intel's GPUs.
"""

import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing
from crosswire.gpu import compiling
from crosswire.plugin import Device, dtypes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("ocloc"), reason="needs ocloc")]

FAMILIES = (
    *("elementwise", "fused", "nn", "reduce", "scan", "index", "quant"),
    *("sort", "matmul", "sparse", "linalg", "fft"),
)
# Name for ocloc: Xe cores, largest work-group, local memory, the dtypes that it lacks.
MODELS = {
    "acm-g10": (32, 1024, 64 << 10, (dtypes.float64, dtypes.complex128)),
    "skl": (3, 256, 64 << 10, ()),
}


def paper_card(sycl, model):
    units, group, local, missing = MODELS[model]
    info = replace(
        sycl.info,
        kind="gpu",
        compute_units=units,
        work_group_size=group,
        sub_group_size=16,
        local_memory=local,
        dtypes=tuple(dtype for dtype in dtypes.ALL if dtype not in missing),
    )
    return Device(sycl.runtime, sycl.index, info)


def evaluate(case):
    """A sparse matrix's structure is given on the host, as ``explain`` cannot read a device's."""
    structure = ("columns", "indptr") if "csr_array" in case.code else ()
    case.evaluate({k: s.host() if k in structure else s.array() for k, s in case.inputs.items()})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("model", MODELS)
def test_the_kernels_of_the_conformance_kit_build(sycl, monkeypatch, tmp_path, model, family):
    from crosswire_sycl.device import compile

    device, programs = paper_card(sycl, model), {}

    def loaded(device, source):
        programs[source.text] = compile.options(device)
        return Mock(device=device, source=source)

    monkeypatch.setattr(compiling, "loaded", loaded)
    for case in testing.cases(family):
        with cw.use(device), np.errstate(all="ignore"), suppress(cw.UnsupportedError, case.raises):
            cw.explain(evaluate, case)

    assert programs
    for text, options in programs.items():
        (tmp_path / "kernel.cl").write_text(text)
        command = ["ocloc", "-file", "kernel.cl", "-device", model, "-options", options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
