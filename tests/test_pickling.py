"""Pickles of every kind and of every earlier format, with and without their devices."""

import copy
import io
import os
import pickle
import pkgutil
import shutil
import subprocess
import sys
import threading
from operator import attrgetter
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import crosswire as cw
from crosswire.interop import pickling

RELEASED = Path(__file__).parent / "released"
STORED = {
    f"{file.stem}: {label}": entry
    for file in sorted(RELEASED.glob("*.pickle"))
    for label, entry in pickle.loads(file.read_bytes()).items()
}
HOST = np.arange(12, dtype=np.float32).reshape(3, 4)
BLOCKS = cw.quant.random_blocks("Q4_K", (19, 256))


def values(thing):
    """Something to compare, for an object of any kind."""
    if isinstance(thing, cw.Array):
        return cw.to_numpy(thing).astype(np.complex128)
    if isinstance(thing, cw.sparse.csr_array):
        return thing.to_scipy().toarray()
    if isinstance(thing, cw.quant.QuantizedArray):
        return values(thing.dequantize())
    if isinstance(thing, cw.random.Generator):
        return values(thing.random(3, cw.float64))
    if isinstance(thing, tuple):
        return np.concatenate([values(part).ravel() for part in thing])
    return values(thing(cw.asarray([1.0, 2.0]))) if callable(thing) else thing


def assert_holds(thing, expected):
    if isinstance(expected, dict):
        for field, value in expected.items():
            assert_array_equal(values(getattr(thing, field)), value)
    else:
        assert_array_equal(values(thing), expected)


def devices_of(thing):
    if isinstance(thing, cw.random.Generator):
        return {thing.random().device}
    parts = thing if isinstance(thing, tuple) else getattr(thing, "parts", [thing])
    return {getattr(part, "device", part) for part in parts}


KINDS = {
    "array": lambda d: cw.asarray(HOST, device=d, copy=True),
    "view": lambda d: cw.asarray(HOST, dtype=cw.bfloat16, device=d).T[::-1],
    "empty": lambda d: cw.zeros((0, 3), dtype=cw.int8, device=d),
    "zero-dimensional": lambda d: cw.sum(cw.asarray(HOST, device=d)),
    "sparse": lambda d: cw.sparse.csr_array(scipy.sparse.csr_array(HOST), device=d).T,
    "quantised": lambda d: cw.quant.from_gguf(BLOCKS, "Q4_K", (19, 256), device=d),
    "plain weights": lambda d: cw.quant.from_gguf(HOST, "F32", HOST.shape, device=d),
    "sharded": lambda d: cw.shard(HOST, [d, d], weights=[1, 1]).T,
    "generator": lambda d: cw.random.default_rng(5, device=d),
    "result": lambda d: cw.top_k(cw.asarray(HOST, device=d), 2),
}
kinds = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def our_names(data):
    """The names in Crosswire that loading a pickle looks up."""
    found = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watcher(io.BytesIO(data)).load()
    return {name for name in found if name.startswith("crosswire")}


def present(data):
    """Whether this process has every device that a stored pickle names."""
    here = [str(d) for d in cw.devices()]
    return all(name in here for name in ("cpu:0", "sycl:0") if name.encode() in data)


@pytest.mark.parametrize("label", STORED)
def test_a_stored_pickle_loads_on_the_devices_that_it_names(label):
    data, expected = STORED[label]
    if not present(data):
        with pytest.raises(cw.DeviceNotFoundError):
            pickle.loads(data)
    elif isinstance(thing := pickle.loads(data), cw.Device):
        assert thing is cw.device(expected)
    else:
        assert_holds(thing, expected)


@pytest.mark.parametrize("label", STORED)
def test_a_stored_pickle_loads_on_a_named_device_without_its_own(label, device):
    data, expected = STORED[label]
    with cw.load_on(device):
        thing = pickle.loads(data.replace(b"cpu:0", b"npu:0").replace(b"sycl:0", b"none:0"))
    if hasattr(thing, "device") or label.endswith(": generator"):
        assert devices_of(copy.copy(thing)) == {device}
    assert_holds(thing, device if isinstance(thing, cw.Device) else expected)


@pytest.mark.parametrize("label", [label for label in STORED if "GPU's layout" in label])
def test_weights_stored_from_a_gpu_multiply_on_every_device(label, device):
    data, expected = STORED[label]
    with cw.load_on(device):
        weights = pickle.loads(data)
    product = cw.quant.linear(cw.ones(32, dtype=cw.float32), weights)
    assert_allclose(cw.to_numpy(product), np.sum(expected, axis=1), atol=1e-2)


def test_each_released_function_and_class_answers_to_the_name_that_it_was_pickled_by():
    for line in (RELEASED / "dd2c51e-names.txt").read_text().splitlines():
        former, public = line.split()
        module, _, name = former.rpartition(".")
        assert pickle.loads(f"c{module}\n{name}\n.".encode()) is attrgetter(public)(cw), line


def test_no_module_that_exists_is_hidden_by_a_stand_in():
    for found in pkgutil.walk_packages(cw.__path__, "crosswire."):
        assert found.name not in sys.modules or sys.modules[found.name].__spec__, found.name


def test_stored_pickles_load_in_a_new_process_after_modules_have_moved(tmp_path):
    package = shutil.copytree(Path(cw.__file__).parent, tmp_path / "crosswire")
    (package / "schedule/sharding").rename(package / "schedule/cutting")
    (package / "interop/exporting.py").rename(package / "interop/lending.py")
    for file in package.rglob("*.py"):
        if file.name != "former_names.py":
            text = file.read_text().replace("schedule.sharding", "schedule.cutting")
            file.write_text(text.replace("exporting", "lending"))
    data, expected = STORED["dd2c51e: sharded"]
    data = data.replace(b"\x8c\x05cpu:0", b"\x8c\x0breference:0")
    data = data.replace(b"\x8c\x06sycl:0", b"\x8c\x0breference:0")
    unframed = data[:2] + data[11:]  # The frame's length no longer holds.
    code = (
        "import pickle, sys; x = pickle.load(sys.stdin.buffer); print(type(x), x.gather().tolist())"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "CROSSWIRE_DEVICES": "reference"}
    done = subprocess.run(
        [sys.executable, "-c", code], input=unframed, env=environment, capture_output=True
    )
    moved = "<class 'crosswire.schedule.cutting.array.ShardedArray'>"
    assert done.stdout.decode().strip() == f"{moved} {expected}", done.stderr.decode()


@kinds
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_pickle_names_the_loader_alone_and_keeps_values_and_device(make, dumps, device):
    for protocol in 0, 2, 5:
        data = dumps(make(device), protocol)
        assert our_names(data) == {"crosswire.unpickle"}
        with cw.use("reference"):
            thing = pickle.loads(data)
        assert_array_equal(values(thing), values(make(device)))
        assert devices_of(thing) == {device}


def test_devices_and_facts_about_them_name_the_loader_alone(device):
    for thing in device, device.info, device.memory(), cw.finfo(cw.bfloat16), cw.iinfo(cw.int8):
        data = pickle.dumps(thing)
        assert our_names(data) == {"crosswire.unpickle"}
        assert pickle.loads(data) == thing


@kinds
def test_a_missing_device_is_an_error_that_names_the_remedy_which_works(make, device):
    data = pickle.dumps(make("reference")).replace(b"reference:0", b"elsewhere:0")
    with pytest.raises(cw.DeviceNotFoundError, match=r"elsewhere:0.*load_on"):
        pickle.loads(data)
    with cw.load_on(device):
        thing = pickle.loads(data)
    assert_array_equal(values(thing), values(make("reference")))
    assert devices_of(thing) == {device}


def test_load_on_holds_for_its_own_block_and_thread(device):
    data, seen = pickle.dumps(cw.ones(1, dtype=cw.int8)), []
    with cw.load_on("reference"):
        thread = threading.Thread(target=lambda: seen.append(pickle.loads(data).device))
        thread.start()
        thread.join()
        with cw.load_on(device):
            seen.append(pickle.loads(data).device)
        assert pickle.loads(data).device is cw.device("reference")
        again = pickle.dumps(cw.ones(1, dtype=cw.int8))
    assert [*seen, pickle.loads(again).device] == [device] * 3
    with pytest.raises(cw.DeviceNotFoundError), cw.load_on("cdua"):
        pass


@kinds
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_stays_on_its_device_inside_load_on(make, duplicate, device):
    thing = make(device)
    with cw.load_on("reference"):
        twin = duplicate(thing)
        assert duplicate(device) is device
    assert_array_equal(values(twin), values(thing))
    assert devices_of(twin) == {device}


def test_values_travel_out_of_band_and_apart_from_the_original(device):
    x, buffers = cw.ones(10_000, dtype=cw.float32), []
    data = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(data) < 1000
    for given in buffers, [bytes(buffer) for buffer in buffers]:
        twin = pickle.loads(data, buffers=given)
        twin += 1
        assert float(cw.sum(twin)) == 20_000
        twin -= 1
    assert float(cw.sum(x)) == 10_000


def test_a_zero_dimensional_array_loads_as_asarray_makes_it(device):
    twin = alias = pickle.loads(pickle.dumps(cw.sum(cw.arange(4))))
    assert type(twin) is type(cw.asarray(np.array(6)))
    twin += 1
    assert (twin.shape, int(alias)) == ((), 7)


def test_a_generator_whose_state_is_an_array_is_stored_with_an_integer(device):
    rng = cw.random.Generator(cw.asarray(2**63 + 5, dtype=cw.uint64))
    data = pickle.dumps(rng)
    assert b"numpy" not in data
    twins = pickle.loads(data), copy.copy(rng), copy.deepcopy(rng)
    expected = values(rng)
    for twin in twins:
        assert_array_equal(values(twin), expected)


def test_a_jitted_function_of_ours_is_stored_by_its_public_name(device):
    class Stored:
        def __reduce__(self):
            return pickling.of_jitted(cw.linalg.vector_norm, ["elsewhere:0"])

    with cw.load_on(device):
        assert our_names(data := pickle.dumps(Stored())) == {"crosswire.unpickle"}
        assert float(pickle.loads(data)(cw.asarray([3.0, 4.0]))) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((pickling.FORMAT + 1,), f"format {pickling.FORMAT + 1}.*upgrade"),
        ((pickling.FORMAT, "hologram", 1), "'hologram'.*upgrade"),
    ],
)
def test_a_pickle_from_a_newer_version_is_refused(arguments, message):
    class Newer:
        def __reduce__(self):
            return cw.unpickle, arguments

    with pytest.raises(pickle.UnpicklingError, match=message):
        pickle.loads(pickle.dumps(Newer()))
