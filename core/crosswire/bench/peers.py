"""The libraries that are timed, each called as its own users call it.

This is the one module of the core that names other array libraries, and only to race them.
"""

import os
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from operator import add, matmul, methodcaller
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench.timing import OURS, Function
from crosswire.plugin import Device, DType, HostArray, dtypes

SPARSE = ("csr", "construction", "gradients")
"""The workloads that need a sparse matrix."""
PROGRAMS = ("jit", "gradients", "suite")
"""The workloads that are several calls, which a library compiles if it can."""

_METHODS = ("sum", "prod", "min", "max", "mean", "var", "argmin", "argmax", "any", "all")


def _namespace(base: Any = None, **names: Any) -> ModuleType:
    """A module with the public names of ``base``, and these."""
    module = ModuleType("namespace")
    public = {k: v for k, v in vars(base or module).items() if not k.startswith("_")}
    vars(module).update(public | names)
    return module


class Library:
    """A library with NumPy's interface."""

    name = module = "numpy"
    xp: Any = np
    has_views = True

    def __init__(self, device: Device) -> None:
        self.device, self.on_host = device, device.info.kind == "cpu"

    def runs(self, workload: str) -> bool:
        """Whether its users would give it this kind of work."""
        return workload not in SPARSE

    def forms(self, function: Function, workload: str) -> list[Function]:
        """The ways in which its users would run a function. The fastest counts."""
        return [function]

    def namespace(self) -> Any:
        """The library's functions under the names that Crosswire gives them."""
        nn = _namespace(
            attention=self._attention, layer_norm=partial(self._layer_norm, weight=1, bias=0)
        )
        return _namespace(self.xp, nn=nn, segment_sum=self._segment_sum)

    def product_dtypes(self, narrow: DType) -> list[DType]:
        """The dtypes in which its users would keep 16-bit factors. The fastest counts.

        Where a library's 16-bit product is slow, they convert their data once and for all.
        """
        return [dtypes.float32]

    def put(self, host: HostArray) -> Any:
        return host.copy()

    def put_sparse(self, matrix: Any) -> Any:
        """A SciPy matrix in the library's own type, with no copy that it does not need."""
        return matrix

    def put_any(self, host: Any) -> Any:
        """A copy of a dense or a sparse operand."""
        return self.put_sparse(host.copy()) if hasattr(host, "nnz") else self.put(host)

    def fetch(self, array: Any) -> HostArray:
        return np.asarray(array)

    def fetch_part(self, array: Any, key: Any) -> HostArray:
        return self.fetch(array[key])

    def wait(self, result: Any) -> None:
        """Return when the last result is ready."""

    def function(self, name: str, **params: Any) -> Function:
        # NumPy's and CuPy's functions take up to a microsecond longer than their methods.
        return methodcaller(name, **params) if name in _METHODS else self._function(name, **params)

    def _function(self, name: str, **params: Any) -> Function:
        own = getattr(self, f"_{name}", None) or getattr(self.xp, name)
        return partial(own, **params) if params else own

    def random(self, name: str) -> Function:
        return getattr(self.xp.random.default_rng(0), name)

    _add = staticmethod(add)
    _csr: Function = staticmethod(matmul)
    _matmul: Function = staticmethod(matmul)

    def _eigh(self, x: Any) -> Any:
        return self.xp.linalg.eigh(x)

    def _eigvalsh(self, x: Any) -> Any:
        return self.xp.linalg.eigvalsh(x)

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

    def _attention(self, q: Any, k: Any, v: Any, causal: bool = False) -> Any:
        scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
        if causal:
            queries, keys = scores.shape[-2:]
            scores = self.xp.where(self.xp.tri(queries, keys, keys - queries), scores, -np.inf)
        return self._softmax(scores, -1) @ v

    def _segment_sum(self, x: Any, ids: Any, count: int) -> Any:
        return self.xp.bincount(ids, x, count).astype(x.dtype)


class Crosswire(Library):
    name = module = OURS
    xp = cw

    def runs(self, workload: str) -> bool:
        return True

    def forms(self, function: Function, workload: str) -> list[Function]:
        return [cw.jit(function) if workload in PROGRAMS else function]

    def namespace(self) -> Any:
        return cw

    def product_dtypes(self, narrow: DType) -> list[DType]:
        return [narrow]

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
        return self._function(name, **params)

    def _paged_attention(self, q: Any, k: Any, v: Any, lengths: Any, pages: Any, **how: Any) -> Any:
        return cw.nn.attention(q, k, v, kv_length=lengths, pages=pages, **how)


class SciPy(Library):
    """Sparse matrices, with NumPy's vectors."""

    name = module = "scipy"

    def runs(self, workload: str) -> bool:
        return workload in SPARSE


class CuPy(Library):
    name = module = "cupy"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.xp = import_module("cupy")
        self.xp.cuda.Device(device.index).use()

    def runs(self, workload: str) -> bool:
        return True

    def product_dtypes(self, narrow: DType) -> list[DType]:
        return [dtypes.float32, narrow]

    def put(self, host: HostArray) -> Any:
        return self.xp.asarray(host)

    def put_sparse(self, matrix: Any) -> Any:
        return import_module("cupyx.scipy.sparse").csr_matrix(matrix)

    def fetch(self, array: Any) -> HostArray:
        return array.get()

    def wait(self, result: Any) -> None:
        self.xp.cuda.get_current_stream().synchronize()


class Dpnp(Library):
    name = module = "dpnp"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.xp = import_module("dpnp")
        self.place = device.runtime.from_numpy(np.zeros(1, np.float32), device).sycl_device
        self.queue = self.xp.zeros(1, device=self.place).sycl_queue

    def product_dtypes(self, narrow: DType) -> list[DType]:
        return [dtypes.float32, narrow] if narrow == dtypes.float16 else [dtypes.float32]

    def put(self, host: HostArray) -> Any:
        return self.xp.asarray(host, sycl_queue=self.queue)

    def fetch(self, array: Any) -> HostArray:
        return self.xp.asnumpy(array)

    def wait(self, result: Any) -> None:
        self.queue.wait()

    def random(self, name: str) -> Function:
        draw = getattr(self.xp.random, {"integers": "randint"}.get(name, name))
        return lambda *args, **_: draw(*args, sycl_queue=self.queue)


class Torch(Library):
    name = module = "torch"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.xp = import_module("torch")
        kind = "cpu" if self.on_host else "cuda" if device.backend == "cuda" else "xpu"
        self.place = kind if self.on_host else f"{kind}:{device.index}"
        self._driver = getattr(self.xp, kind)

    def runs(self, workload: str) -> bool:
        return True

    def forms(self, function: Function, workload: str) -> list[Function]:
        # Some of its kernels take no grouped heads, which can pass for more tokens of one head.
        def regrouped(q: Any, k: Any, v: Any) -> Any:
            return function(q.view(*k.shape[:2], -1, q.shape[3]), k, v).reshape(q.shape)

        return [function, regrouped] if workload == "grouped decoding" else [function]

    def product_dtypes(self, narrow: DType) -> list[DType]:
        return [dtypes.float32, narrow] if self.on_host else [narrow]

    def put(self, host: HostArray) -> Any:
        if host.dtype == dtypes.bfloat16:
            return self.put(host.view(np.int16)).view(self.xp.bfloat16)
        return self.xp.from_numpy(host).to(self.place, copy=True)

    def put_sparse(self, matrix: Any) -> Any:
        hosts = matrix.indptr, matrix.indices, matrix.data
        parts = [self.xp.from_numpy(host).to(self.place) for host in hosts]
        return self.xp.sparse_csr_tensor(*parts, size=matrix.shape, check_invariants=False)

    def fetch(self, array: Any) -> HostArray:
        return (array.float() if array.dtype == self.xp.bfloat16 else array).cpu().numpy()

    def wait(self, result: Any) -> None:
        if not self.on_host:
            self._driver.synchronize(self.place)

    def function(self, name: str, **params: Any) -> Function:
        if name.startswith("conv") or name.endswith("_pool"):
            # By default cuDNN would round float32 factors to TF32, and would not time its kernels.
            self.xp.backends.cudnn.allow_tf32, self.xp.backends.cudnn.benchmark = False, True
            ranks = {n + 2: getattr(self.xp.nn.functional, f"{name}{n}d") for n in (1, 2, 3)}
            return lambda x, *others: ranks[x.ndim](x, *others, **params)
        if "axis" in params:
            params["dim"] = params.pop("axis")
        if name in ("var", "std"):
            params["correction"] = 0
        if name in ("softmax", "log_softmax"):
            return partial(getattr(self.xp, name), **params)
        if params.get("dim", 0) is None:
            del params["dim"]
        return self._function({"min": "amin", "max": "amax"}.get(name, name), **params)

    def namespace(self) -> Any:
        torch, functional = self.xp, self.xp.nn.functional
        nn = _namespace(
            attention=self._attention,
            layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
        )
        return _namespace(
            torch,
            nn=nn,
            astype=lambda x, dtype: x.to(dtype),
            cumulative_prod=torch.cumprod,
            cumulative_sum=torch.cumsum,
            flip=lambda x, axis: x.flip(axis),
            max=torch.amax,
            maximum=lambda x, y: torch.maximum(x, y) if torch.is_tensor(y) else x.clamp(min=y),
            min=torch.amin,
            minimum=lambda x, y: torch.minimum(x, y) if torch.is_tensor(y) else x.clamp(max=y),
            permute_dims=torch.permute,
            roll=lambda x, shift, axis: x.roll(shift, axis),
            segment_sum=lambda x, ids, count: x.new_zeros(count).index_add(0, ids, x),
            std=partial(torch.std, correction=0),
            take=lambda x, indices, axis: x.index_select(axis, indices),
            take_along_axis=lambda x, indices, axis: x.gather(axis, indices),
            var=partial(torch.var, correction=0),
        )

    def _attention(self, q: Any, k: Any, v: Any, causal: bool = False) -> Any:
        attention = self.xp.nn.functional.scaled_dot_product_attention
        return attention(q, k, v, is_causal=causal, enable_gqa=q.shape[-3] != k.shape[-3])

    def _rms_norm(self, x: Any, weight: Any) -> Any:
        return self.xp.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)

    def _layer_norm(self, x: Any, weight: Any, bias: Any) -> Any:
        return self.xp.nn.functional.layer_norm(x, weight.shape, weight, bias, 1e-5)


class TorchCompile(Torch):
    """It has no sparse tensors, and its ``eigh`` is the eager one.

    On a GPU its users compile programs and layers, and not a lone sum or product.
    """

    name = "torch.compile"

    def runs(self, workload: str) -> bool:
        lone = ("add", "reduce", "matmul") if self.on_host else ()
        return workload in ("jit", "suite", "nn", *lone)

    def product_dtypes(self, narrow: DType) -> list[DType]:
        return [dtypes.float32]  # Its 16-bit products are the eager ones.

    def forms(self, function: Function, workload: str) -> list[Function]:
        # CUDA graphs save launches but copy the inputs, so either mode may win.
        graphs = workload in PROGRAMS and not self.on_host
        return [
            self.xp.compile(_own_code(function), mode=mode, fullgraph=True, dynamic=False)
            for mode in ("default", "reduce-overhead")[: 1 + graphs]
        ]


def _own_code(function: Function) -> Function:
    """PyTorch compiles one code object a few times at most, so each case needs another."""

    def call(*args: Any) -> Any:
        return function(*args)

    return FunctionType(call.__code__.replace(), call.__globals__, closure=call.__closure__)


class Jax(Library):
    name, module = "jax.jit", "jax"
    has_views = False

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.jax, self.xp = import_module("jax"), import_module("jax.numpy")
        self.jax.config.update("jax_enable_x64", True)
        self.place = self.jax.devices(device.info.kind)[0 if self.on_host else device.index]

    def runs(self, workload: str) -> bool:
        # On a GPU, a lone sparse product is cuSPARSE's work, which CuPy and PyTorch call.
        return workload not in ("construction", "copy") and (self.on_host or workload != "csr")

    def forms(self, function: Function, workload: str) -> list[Function]:
        def without_tf32(*args: Any) -> Any:
            with self.jax.default_matmul_precision(
                None if args[0].dtype == np.float16 else "highest"
            ):
                return function(*args)

        return [self.jax.jit(without_tf32 if workload == "suite" else function)]

    def product_dtypes(self, narrow: DType) -> list[DType]:
        return [dtypes.float32, narrow] if self.on_host else [narrow]

    def put(self, host: HostArray) -> Any:
        # On the host it may share the memory, and then all copies of an input would be one.
        return self.jax.device_put(host.copy() if self.on_host else host, self.place)

    def put_sparse(self, matrix: Any) -> Any:
        parts = tuple(map(self.put, (matrix.data, matrix.indices, matrix.indptr)))
        return import_module("jax.experimental.sparse").BCSR(parts, shape=matrix.shape)

    def fetch_part(self, array: Any, key: Any) -> HostArray:
        return self.fetch(array)[key]  # Its own indexing would compile a program for each shape.

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)

    def _matmul(self, a: Any, b: Any) -> Any:
        # By default a GPU would round float32 factors to TF32, which no other library here does.
        return self.xp.matmul(a, b, precision="highest" if a.dtype.itemsize > 2 else None)

    def _eigh(self, x: Any) -> Any:
        return self.xp.linalg.eigh(x, symmetrize_input=False)

    def _eigvalsh(self, x: Any) -> Any:
        return self.xp.linalg.eigvalsh(x, symmetrize_input=False)

    def _softmax(self, x: Any, axis: int) -> Any:
        return self.jax.nn.softmax(x, axis)

    def _log_softmax(self, x: Any, axis: int) -> Any:
        return self.jax.nn.log_softmax(x, axis)

    def _attention(self, q: Any, k: Any, v: Any, causal: bool = False) -> Any:
        # Its tokens come before its heads, and cuDNN's kernel takes 16-bit floats alone.
        way = "cudnn" if q.dtype.itemsize == 2 and not self.on_host else None
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        mixed = self.jax.nn.dot_product_attention(q, k, v, is_causal=causal, implementation=way)
        return mixed.swapaxes(1, 2)

    def _segment_sum(self, x: Any, ids: Any, count: int) -> Any:
        return self.jax.ops.segment_sum(x, ids, count)


_OWN: dict[str, type[Library]] = {"cuda": CuPy, "sycl": Dpnp}
_ON_THE_HOST: tuple[type[Library], ...] = (Library, SciPy, Torch, TorchCompile, Jax)
_ON_A_GPU = {"cuda": (Torch, TorchCompile, Jax), "sycl": (Torch, TorchCompile)}
NAMES = tuple(peer.name for peer in [*_OWN.values(), *_ON_THE_HOST])


def _peers(device: Device) -> list[type[Library]]:
    """Every library that runs on this device's hardware. The backend's own comes first."""
    others: tuple[type[Library], ...] = _ON_A_GPU.get(device.backend, (Library, SciPy))
    if device.info.kind == "cpu" and device.backend != "reference":  # That one is not for speed.
        others = _ON_THE_HOST
    return list(dict.fromkeys([_OWN.get(device.backend, Library), *others]))


@cache
def contestants(device: Device, only: tuple[str, ...] = ()) -> tuple[Library, ...]:
    """Crosswire, then each installed peer that can use this device, or only those named."""
    found: list[Library] = [Crosswire(device)]
    for peer in _peers(device):
        if (not only or peer.name in only) and find_spec(peer.module):
            try:
                library = peer(device)
                library.put(np.zeros(1, np.float32))
            except (AssertionError, RuntimeError):
                continue  # Installed, but built without this device.
            found.append(library)
    return tuple(found)


def own_library(device: Device) -> tuple[str, ...]:
    """The names of the backend's own library, and of NumPy and SciPy where they share its cores."""
    own, *others = _peers(device)
    return own.name, *(peer.name for peer in others if peer in (Library, SciPy))
