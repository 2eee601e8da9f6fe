"""The packages under examples/plugins, as released and as they are now, held to the kit."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

import pytest

import crosswire as cw

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"
RELEASED = Path(__file__).parents[1] / "released" / "plugins"
PARTS = 4
"""The kit takes about a minute, so it is cut into parts. All but the first are slow tests."""


def needs(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"needs {module}")


def digest(package):
    files = sorted([*package.glob("*.py"), *package.glob("*.toml")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def versions(name):
    """Runs a test on the released package, and on today's too if that differs."""
    same = digest(RELEASED / f"crosswire-{name}") == digest(EXAMPLES / f"crosswire-{name}")
    folders = [RELEASED] if same else [RELEASED, EXAMPLES]
    return pytest.mark.parametrize("site", folders, indirect=True, ids=lambda f: f.parent.name)


@pytest.fixture(scope="module")
def site(install, request):
    return install(*sorted(request.param.glob("crosswire-*")))


def test_the_released_packages_are_unchanged():
    assert {package.name: digest(package)[:16] for package in RELEASED.glob("crosswire-*")} == {
        "crosswire-distance": "748185ce04c07237",
        "crosswire-smalldet": "65b069a025d86bb7",
        "crosswire-torch": "7c167f62765828ec",
    }


@needs("torch")
@versions("torch")
@pytest.mark.parametrize(
    "part", [pytest.param(k, marks=[pytest.mark.slow] * (k > 0)) for k in range(PARTS)]
)
@pytest.mark.parametrize("chosen", [":1", "1:"] if cw.devices(kind="gpu") else [":"])
def test_the_backend_over_pytorch_conforms_on_each_of_its_devices(site, chosen, part):
    code = f"""
        from crosswire import testing
        for device in cw.devices()[{chosen}]:
            assert device.backend == "torch"
            outcomes = [testing.check(case, device) for case in testing.cases()[{part}::{PARTS}]]
            failed = [str(outcome) for outcome in outcomes if outcome.status == "failed"]
            assert not failed, "\\n".join(failed)
            assert sum(outcome.status == "passed" for outcome in outcomes) > {800 // PARTS}
    """
    site.output(code, plugins="torch")


@needs("torch")
@versions("torch")
def test_ops_shows_each_way_that_an_op_can_run_and_why_it_was_refused(site):
    line = "ops add remainder softmax --device torch"
    table = site.command(line, plugins="torch").stdout
    assert [row.split() for row in table.splitlines()[1:4]] == [
        ["add", "elementwise", "library"],
        ["remainder", "elementwise", "host"],
        ["softmax", "nn", "portable"],
    ]
    assert "PyTorch's remainder differs from the standard's" in table


def test_the_backend_over_pytorch_is_short():
    assert len((EXAMPLES / "crosswire-torch/crosswire_torch.py").read_text().splitlines()) < 150


@needs("crosswire_cpu")
@versions("smalldet")
def test_the_faster_kernel_takes_the_calls_that_it_is_for_and_conforms(site):
    code = """
        from crosswire import testing
        for case in testing.cases("det"):
            outcome = testing.check(case, "cpu")
            assert outcome.status == "passed", outcome
            print(outcome.routes[-1].plugin)
    """
    assert {"smalldet", "cpu"} <= set(site.output(code, plugins="cpu,smalldet").split())


@needs("crosswire_cpu")
@versions("distance")
def test_the_new_op_conforms_by_its_kernel_and_by_its_definition(site):
    (report,) = site.json("check squared_distances", plugins="cpu,distance")
    assert (report["passed"], report["failed"]) == (14, 0)
    for dtype, how in (("float64", "kernel"), ("float32", "portable")):
        (row,) = site.json(f"ops custom --dtype {dtype}", plugins="cpu,distance")
        assert row["devices"]["cpu:0"][0]["how"] == how


@needs("crosswire_cpu")
@versions("distance")
def test_the_new_op_gives_distances_eagerly_and_under_jit(site):
    code = """
        from crosswire_distance import squared_distances
        for device in ("cpu", "reference"):
            points = cw.asarray([[0.0, 0.0], [3.0, 4.0]], device=device)
            for function in (squared_distances, cw.jit(squared_distances)):
                print(function(points, points[:1]).tolist())
    """
    assert site.output(code, plugins="cpu,distance").splitlines() == ["[[0.0], [25.0]]"] * 4
