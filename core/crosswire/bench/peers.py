"""The libraries that are timed, each called as its own users call it.

This is the one module of the core that names other array libraries, and only to race them.
"""

import os
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench.timing import OURS, Function
from crosswire.plugin import Device, HostArray, dtypes


class Library:
    """A library with NumPy's interface. A method raises where the library lacks that ability."""

    name = "numpy"
    xp: Any = np

    def __init__(self, device: Device) -> None:
        self.device = device

    def put(self, host: HostArray) -> Any:
        return host.copy()

    def put_sparse(self, matrix: Any) -> Any:
        return matrix.copy()

    def put_any(self, host: Any) -> Any:
        return self.put_sparse(host) if hasattr(host, "nnz") else self.put(host)

    def fetch(self, array: Any) -> HostArray:
        return np.asarray(array)

    def wait(self, result: Any) -> None:
        """Return when the last result is ready."""

    def prepare(self, function: Function, views: list[Function]) -> tuple[Function, list[Function]]:
        """The function to time, and the views to take of its arguments beforehand."""
        return function, views

    def function(self, name: str, **params: Any) -> Function:
        own = getattr(self, f"_{name}", None) or getattr(self.xp, name)
        return partial(own, **params) if params else own

    def random(self, name: str) -> Function:
        return getattr(self.xp.random.default_rng(0), name)

    def _add(self, a: Any, b: Any) -> Any:
        return a + b

    def _csr(self, matrix: Any, x: Any) -> Any:
        return matrix @ x

    def _eigh(self, x: Any) -> Any:
        return self.xp.linalg.eigh(x)

    def _eigvalsh(self, x: Any) -> Any:
        return self.xp.linalg.eigvalsh(x)

    def _matmul(self, a: Any, b: Any) -> Any:
        if a.dtype.itemsize == 2:
            return a.astype("float32") @ b.astype("float32")
        return a @ b

    def _softmax(self, x: Any, axis: int) -> Any:
        weights = self.xp.exp(x - x.max(axis=axis, keepdims=True))
        return weights / weights.sum(axis=axis, keepdims=True)

    def _log_softmax(self, x: Any, axis: int) -> Any:
        x = x - x.max(axis=axis, keepdims=True)
        return x - self.xp.log(self.xp.exp(x).sum(axis=axis, keepdims=True))

    def _rms_norm(self, x: Any, weight: Any) -> Any:
        return x / self.xp.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5) * weight

    def _layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self._rms_norm(x - x.mean(axis=-1, keepdims=True), weight) + bias


class Crosswire(Library):
    name, xp = OURS, cw

    def put(self, host: HostArray) -> Any:
        return cw.asarray(host, device=self.device, copy=True)

    def put_sparse(self, matrix: Any) -> Any:
        return cw.sparse.csr_array(matrix, device=self.device)

    def fetch(self, array: Any) -> HostArray:
        return cw.to_numpy(array)

    def wait(self, result: Any) -> None:
        cw.synchronize(self.device)

    def function(self, name: str, **params: Any) -> Function:
        if hasattr(cw.nn, name):
            return partial(getattr(cw.nn, name), **params)
        return super().function(name, **params)

    def _matmul(self, a: Any, b: Any) -> Any:
        return cw.matmul(a, b, out_dtype=cw.float32) if a.dtype.itemsize == 2 else a @ b


class SciPy(Library):
    """For a device whose library has no sparse matrices."""

    name = "scipy"

    def function(self, name: str, **params: Any) -> Function:
        return {"csr": self._csr}[name]


class CuPy(Library):
    name = "cupy"

    def __init__(self, device: Device) -> None:
        self.device, self.xp = device, import_module("cupy")
        self.xp.cuda.Device(device.index).use()

    def put(self, host: HostArray) -> Any:
        return self.xp.asarray(host)

    def put_sparse(self, matrix: Any) -> Any:
        return import_module("cupyx.scipy.sparse").csr_matrix(matrix)

    def fetch(self, array: Any) -> HostArray:
        return array.get()

    def wait(self, result: Any) -> None:
        self.xp.cuda.get_current_stream().synchronize()


class Dpnp(Library):
    name = "dpnp"

    def __init__(self, device: Device) -> None:
        self.device, self.xp = device, import_module("dpnp")
        self.place = device.runtime.from_numpy(np.zeros(1, np.float32), device).sycl_device
        self.queue = self.xp.zeros(1, device=self.place).sycl_queue

    def put(self, host: HostArray) -> Any:
        return self.xp.asarray(host, sycl_queue=self.queue)

    def put_sparse(self, matrix: Any) -> Any:
        raise NotImplementedError("no sparse matrices")

    def fetch(self, array: Any) -> HostArray:
        return self.xp.asnumpy(array)

    def wait(self, result: Any) -> None:
        self.queue.wait()

    def random(self, name: str) -> Function:
        draw = getattr(self.xp.random, {"integers": "randint"}.get(name, name))
        return lambda *args, **_: draw(*args, sycl_queue=self.queue)


class Torch(Library):
    name = "torch"

    def __init__(self, device: Device) -> None:
        self.device, self.xp = device, import_module("torch")
        self.place = "cpu" if device.info.kind == "cpu" else f"cuda:{device.index}"

    def put(self, host: HostArray) -> Any:
        if host.dtype == dtypes.bfloat16:
            return self.put(host.view(np.int16)).view(self.xp.bfloat16)
        return self.xp.from_numpy(host).to(self.place, copy=True)

    def put_sparse(self, matrix: Any) -> Any:
        parts = map(self.put, (matrix.indptr, matrix.indices, matrix.data))
        return self.xp.sparse_csr_tensor(*parts, size=matrix.shape, check_invariants=False)

    def fetch(self, array: Any) -> HostArray:
        return (array.float() if array.dtype == self.xp.bfloat16 else array).cpu().numpy()

    def wait(self, result: Any) -> None:
        if self.place != "cpu":
            self.xp.cuda.synchronize(self.place)

    def function(self, name: str, **params: Any) -> Function:
        if "axis" in params:
            params["dim"] = params.pop("axis")
        if name in ("var", "std"):
            params["correction"] = 0
        if name in ("softmax", "log_softmax"):
            return partial(getattr(self.xp, name), **params)
        if params.get("dim", 0) is None:
            del params["dim"]
        return super().function({"min": "amin", "max": "amax"}.get(name, name), **params)

    def _matmul(self, a: Any, b: Any) -> Any:
        if a.dtype.itemsize > 2:
            return a @ b
        if self.place == "cpu":
            return a.float() @ b.float()
        return self.xp.bmm(a, b if b.ndim == 3 else b.expand(len(a), -1, -1), self.xp.float32)

    def _rms_norm(self, x: Any, weight: Any) -> Any:
        return self.xp.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)

    def _layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.xp.nn.functional.layer_norm(x, weight.shape, weight, bias, 1e-5)


class Jax(Library):
    name = "jax"

    def __init__(self, device: Device) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.device, self.jax, self.xp = device, import_module("jax"), import_module("jax.numpy")
        self.jax.config.update("jax_enable_x64", True)
        self.place = self.jax.devices(device.info.kind)[device.index]

    def put(self, host: HostArray) -> Any:
        return self.jax.device_put(host, self.place)

    def put_sparse(self, matrix: Any) -> Any:
        raise NotImplementedError("no stable sparse matrices")

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)

    def prepare(self, function: Function, views: list[Function]) -> tuple[Function, list[Function]]:
        # It has no views, so they are part of the compiled function.
        whole = self.jax.jit(lambda *args: function(*map(lambda f, x: f(x), views, args)))
        return whole, [lambda x: x] * len(views)

    def _matmul(self, a: Any, b: Any) -> Any:
        wide = "float32" if a.dtype.itemsize == 2 else None
        return self.xp.matmul(a, b, precision="highest", preferred_element_type=wide)


# The backend's own library comes first.
_PEERS: dict[str, tuple[type[Library], ...]] = {
    "cpu": (Library, Torch),
    "cuda": (CuPy, Torch, Jax),
    "sycl": (Dpnp, SciPy),
}


@cache
def contestants(device: Device, only: tuple[str, ...] = ()) -> tuple[Library, ...]:
    """Crosswire, then each installed peer that can use this device, or only those named."""
    found: list[Library] = [Crosswire(device)]
    for peer in _PEERS.get(device.backend, (Library,)):
        if (not only or peer.name in only) and find_spec(peer.name):
            try:
                library = peer(device)
                library.put(np.zeros(1, np.float32))
            except (AssertionError, RuntimeError):
                continue  # Installed, but built without this device.
            found.append(library)
    return tuple(found)


def own_library(device: Device) -> tuple[str, ...]:
    """The names of the peers that need no install beyond the device's plugin."""
    return _PEERS.get(device.backend, (Library,))[0].name, SciPy.name
