"""Memory is shared with other libraries in both directions, and in order."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import crosswire as cw

VALUES = np.arange(24, dtype=np.float32).reshape(4, 6)
INTERFACES = {"cuda": "__cuda_array_interface__", "sycl": "__sycl_usm_array_interface__"}


def _numpy(device):
    return np, np.array, np.asarray


def _torch(device):
    torch = pytest.importorskip("torch")
    if device.backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch, lambda host: torch.tensor(host, device=str(device)), lambda t: t.cpu().numpy()


def _jax(device):
    jax = pytest.importorskip("jax")
    if device.backend == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    place = jax.devices(device.backend)[device.index]
    return jax.numpy, lambda host: jax.device_put(host, place), np.asarray


def _cupy(device):
    cupy = pytest.importorskip("cupy")
    return cupy, cupy.asarray, cupy.asnumpy


def _dpnp(device):
    dpnp = pytest.importorskip("dpnp")
    # Not dpnp's default device, which may be one that the plugin leaves out, such as PoCL's.
    place = device.runtime.found[device.index]
    return dpnp, lambda host: dpnp.asarray(host, device=place), dpnp.asnumpy


PEERS = {"cpu": [_numpy, _torch, _jax], "cuda": [_cupy, _torch, _jax], "sycl": [_dpnp]}
PAIRS = [
    pytest.param((device, load), id=f"{device}-{load.__name__[1:]}")
    for device in cw.devices()
    for load in PEERS.get(device.backend, [])
    if device.index == 0
]


@pytest.fixture(params=PAIRS)
def peer(request):
    """A library that has the same device."""
    device, load = request.param
    xp, put, fetch = load(device)
    return SimpleNamespace(xp=xp, put=put, fetch=fetch, device=device, mutable=load is not _jax)


def only(peer, *names):
    if peer.xp.__name__ not in names:
        pytest.skip(f"this is about {' and '.join(names)}")


def test_an_imported_array_shares_memory_with_its_source(peer):
    theirs = peer.put(VALUES)
    ours = cw.from_dlpack(theirs, copy=False)
    assert ours.device is peer.device
    np.testing.assert_array_equal(cw.to_numpy(ours * 2), VALUES * 2)
    if peer.mutable:
        ours[1] = -1
        cw.synchronize(ours)
        assert (peer.fetch(theirs)[1] == -1).all()


def test_an_exported_array_shares_memory_with_ours(peer):
    ours = cw.asarray(VALUES, device=peer.device, copy=True) + 1
    theirs = peer.xp.from_dlpack(ours)
    np.testing.assert_array_equal(peer.fetch(theirs), VALUES + 1)
    if peer.mutable:
        ours[1] = -1
        cw.synchronize(ours)
        assert (peer.fetch(theirs)[1] == -1).all()


def test_strided_views_travel_both_ways(peer):
    only(peer, "numpy", "torch", "cupy", "dpnp")
    expected = VALUES[1:, 1::2].T
    imported = cw.from_dlpack(peer.put(VALUES)[1:, 1::2].T)
    np.testing.assert_array_equal(cw.to_numpy(imported), expected)
    exported = peer.xp.from_dlpack(cw.asarray(VALUES, device=peer.device)[1:, 1::2].T)
    np.testing.assert_array_equal(peer.fetch(exported), expected)


def test_reversed_empty_and_zero_dimensional_arrays_travel_both_ways(peer):
    only(peer, "numpy", "cupy", "dpnp")
    for key in (np.s_[::-1, ::-2], np.s_[:0], np.s_[2, 3, ...]):
        imported = cw.from_dlpack(peer.put(VALUES)[key])
        np.testing.assert_array_equal(cw.to_numpy(imported), VALUES[key], strict=True)
        exported = peer.xp.from_dlpack(cw.asarray(VALUES, device=peer.device)[key])
        np.testing.assert_array_equal(peer.fetch(exported), VALUES[key], strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "complex64", "bfloat16"])
def test_dtypes_survive_a_round_trip(peer, dtype):
    if dtype == "bfloat16":
        only(peer, "torch", "jax.numpy")
    host = (VALUES % 3).astype(dtype)
    theirs = peer.xp.from_dlpack(cw.asarray(host, device=peer.device, copy=True))
    assert dtype in str(theirs.dtype)
    np.testing.assert_array_equal(cw.to_numpy(cw.from_dlpack(theirs)), host, strict=True)


def test_shared_memory_outlives_the_array_that_it_came_from(peer):
    size = 1 << 16
    theirs = peer.xp.from_dlpack(cw.full(size, 7.0, dtype=cw.float32, device=peer.device))
    ours = cw.from_dlpack(peer.put(np.full(size, 7, np.float32)))
    gc.collect()
    clutter = [cw.zeros_like(ours) for _ in range(4)], [peer.put(np.zeros(size, "f")) for _ in "ab"]
    cw.synchronize(*clutter[0])
    assert (peer.fetch(theirs) == 7).all()
    assert bool(cw.all(ours == 7))


def test_two_imports_of_one_array_are_known_to_overlap(peer):
    only(peer, "numpy", "torch", "cupy", "dpnp")
    theirs = peer.put(np.ones(100_000, np.float32))
    later, earlier = cw.from_dlpack(theirs[1:]), cw.from_dlpack(theirs[:-1])
    later += earlier
    assert bool(cw.all(later == 2))


def test_asarray_takes_another_librarys_array_and_copies_on_request(peer):
    theirs = peer.put(VALUES)
    with cw.fallback("error"):
        ours = cw.asarray(theirs, device=peer.device, copy=True)
    ours += 1
    np.testing.assert_array_equal(cw.to_numpy(ours), VALUES + 1)
    np.testing.assert_array_equal(peer.fetch(theirs), VALUES)


def test_an_import_sees_work_that_its_producer_has_only_begun(peer):
    only(peer, "cupy", "dpnp")
    xp, rounds = peer.xp, 200 if peer.device.info.kind == "gpu" else 10
    side = xp.cuda.Stream(non_blocking=True) if xp.__name__ == "cupy" else cw.fallback("error")
    with side:
        theirs = peer.put(np.zeros(1 << (26 if peer.device.info.kind == "gpu" else 22), np.float32))
        for _ in range(rounds):
            theirs += 1
        ours = cw.from_dlpack(theirs)
    assert float(cw.min(ours)) == rounds


def test_a_consumer_on_its_own_stream_sees_our_finished_work(peer):
    only(peer, "cupy")
    ours = cw.zeros(1 << 26, dtype=cw.float32, device=peer.device)
    with peer.xp.cuda.Stream(non_blocking=True):
        for _ in range(200):
            ours += 1
        assert float(peer.xp.from_dlpack(ours).min()) == 200


def test_the_older_interfaces_share_memory_both_ways(peer):
    only(peer, "cupy", "dpnp")
    name = INTERFACES[peer.device.backend]
    ours = cw.asarray(VALUES, device=peer.device)[1:, ::2]
    theirs = getattr(peer.xp, "tensor", peer.xp).asarray(
        SimpleNamespace(**{name: getattr(ours, name)})
    )
    back = cw.asarray(SimpleNamespace(**{name: getattr(theirs, name)}))
    back += 1
    assert back.device is peer.device
    np.testing.assert_array_equal(cw.to_numpy(ours), VALUES[1:, ::2] + 1)


def test_an_array_has_only_its_own_vendors_interface(device):
    has = {name for name in INTERFACES.values() if hasattr(cw.ones(2), name)}
    assert has == {INTERFACES.get(device.backend)} - {None}


def test_imported_memory_is_given_back_with_the_last_view():
    source = np.ones(10)
    alive, view = weakref.ref(source), cw.from_dlpack(source, device="reference")[2:]
    del source
    assert alive() is not None
    del view
    assert alive() is None


def test_read_only_memory_is_shared_and_never_written():
    source = np.arange(4.0)
    source.flags.writeable = False
    x = cw.from_dlpack(source, device="reference", copy=False)
    assert np.shares_memory(np.asarray(x), source)
    for write in (
        lambda: x.__setitem__(0, 9),
        lambda: x[1:].__iadd__(1),
        lambda: x.__setitem__([0, 1], 9),
        lambda: x.__setitem__(x > 1, 9),
        lambda: np.asarray(x).fill(9),
        lambda: np.from_dlpack(x).fill(9),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert source.tolist() == [0, 1, 2, 3]


def test_asarray_shares_a_strided_numpy_array_when_it_must():
    source = VALUES.copy()
    cw.asarray(source.T[::-1], device="reference", copy=False)[0, 1] = -1
    assert source[1, -1] == -1


def test_any_device_exports_to_the_host_and_imports_from_it(device):
    x = cw.from_dlpack(VALUES, device=device)
    assert x.device is device
    np.testing.assert_array_equal(np.from_dlpack(x.T, device="cpu"), VALUES.T)
    assert not np.shares_memory(np.from_dlpack(x, device="cpu", copy=True), VALUES)


def test_a_copy_that_is_forbidden_is_refused(device):
    if cw.ones(1).__dlpack_device__() == (1, 0):
        pytest.skip("the host's memory needs no copy")
    with pytest.raises(BufferError, match="copy=False"):
        cw.from_dlpack(VALUES, device=device, copy=False)
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(cw.ones(2), device="cpu", copy=False)
