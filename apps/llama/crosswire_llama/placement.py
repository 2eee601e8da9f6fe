"""Which device gets which tensors, and how large the cache is.

Every token reads a layer's attention, cache and router, but only a few of its experts. So the
layers without their experts fill the fastest device first, and the experts take the room that is
left, again fastest first. The cache then grows into a share of what remains.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

import psutil

import crosswire as cw
from crosswire_llama.batch import PAGE, CacheSize, pages_for
from crosswire_llama.checkpoint import Checkpoint, ModelError
from crosswire_llama.engine.passes import LONGEST_CHUNK
from crosswire_llama.engine.scheduler import PACKED_ROWS
from crosswire_llama.network import cache_bytes, working_bytes

USABLE = 0.95
"""The share of a device's free memory that a model may plan for."""
CACHE_SHARE = 0.5
"""The share of the memory left beside the weights that the cache may grow into."""
SHORTEST_CONTEXT, LONGEST_CONTEXT = 8192, 32768
"""The default context is the cache's size, between these. Weights move to make room for the
shortest."""
GPU_SEQUENCES, CPU_SEQUENCES, FEWEST_SEQUENCES = 256, 32, 4
"""The default for the sequences in one batch. Beyond the first two, a batch gains little."""
TOKENS_EACH = 512
"""The default cache has this many tokens for each sequence of a batch."""
LOGIT_COPIES = 4
"""The float32 arrays of the logits' size that sampling may hold at once."""


@dataclass(frozen=True)
class Wishes:
    """What a user may fix. `crosswire_llama.load` describes each."""

    devices: Sequence[str | cw.Device] | None = None
    split: Sequence[float] | None = None
    experts: str | cw.Device | None = None
    context: int | None = None
    parallel: int | None = None
    cache_tokens: int | None = None
    dtype: Any = None


@dataclass(frozen=True)
class Placement:
    """The device of each layer and of its experts. As text, it is what ``--plan`` prints."""

    layers: Sequence[cw.Device]
    experts: Sequence[cw.Device]
    size: CacheSize
    context: int
    dtype: Any
    entries: Sequence[tuple[cw.Device, str, int]]
    """Each thing that a device holds, with its bytes."""

    @property
    def on_gpus(self) -> bool:
        return all(device.info.kind == "gpu" for device in {*self.layers, *self.experts})

    def summary(self) -> str:
        """One line, such as ``24 layers on cuda:0; experts of 8 layers on cuda:0, 16 on cpu:0``."""

        def shares(devices: Sequence[cw.Device]) -> str:
            text = ", ".join(f"{count} on {d}" for d, count in Counter(devices).items())
            return text.replace(" on ", " layers on ", 1)

        apart = f"; experts of {shares(self.experts)}" if self.experts != self.layers else ""
        return shares(self.layers) + apart

    def __str__(self) -> str:
        rows = [("device", "holds", "size")]
        for device in dict.fromkeys([*self.layers, *self.experts]):
            held = [(what, nbytes) for d, what, nbytes in self.entries if d == device]
            held.append(("in all", sum(nbytes for _, nbytes in held)))
            rows += [(str(device), what, _size(nbytes)) for what, nbytes in held]
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [f"{a:<{first}}  {b:<{second}}  {c:>10}" for a, b, c in rows]
        lines.append(
            f"The cache holds {(self.size.pages - 1) * PAGE:,} tokens. A batch has up to "
            f"{self.size.state_rows - 1} sequences, each of up to {self.context:,} tokens."
        )
        return "\n".join(lines)


def place(checkpoint: Checkpoint, wishes: Wishes) -> Placement:
    """Raises `ModelError` if the model does not fit. No weight is read."""
    most = checkpoint.config.context
    for name in "context", "parallel", "cache_tokens":
        if (value := getattr(wishes, name)) is not None and (type(value) is not int or value < 1):
            raise ModelError(f"{name} must be a positive integer, not {value!r:.60}")
    if wishes.context and wishes.context > most:
        raise ModelError(f"a context of {wishes.context} is beyond the model's context of {most}")
    least = wishes.context or min(SHORTEST_CONTEXT, most, wishes.cache_tokens or most)
    if wishes.cache_tokens and wishes.cache_tokens < least:
        raise ModelError(f"a cache of {wishes.cache_tokens} tokens holds no context of {least}")

    def size_for(sequences: int, tokens: int) -> CacheSize:
        tokens = wishes.cache_tokens or max(tokens, least)
        return CacheSize(pages_for(tokens) + 1, (wishes.parallel or sequences) + 1)

    chosen = _chosen(wishes)
    needs, size = _Needs(checkpoint, wishes, chosen, least), size_for(FEWEST_SEQUENCES, 0)
    layers = needs.layer_devices(size)
    experts = needs.expert_devices(layers, size)
    # The cache grows until it takes its share of the room that is left on some device.
    taken = needs.taken(layers, experts, size)
    limits = {m: n + CACHE_SHARE * (needs.rooms[m] - n) for m, n in taken.items()}
    sequences = wishes.parallel or (
        GPU_SEQUENCES if layers[0].info.kind == "gpu" else CPU_SEQUENCES
    )
    while sequences > FEWEST_SEQUENCES:
        larger = size_for(sequences, sequences * TOKENS_EACH)
        if all(n <= limits[m] for m, n in needs.taken(layers, experts, larger).items()):
            size = larger
            break
        sequences //= 2
    held = wishes.cache_tokens or (size.pages - 1) * PAGE
    context = wishes.context or min(most, LONGEST_CONTEXT, held)
    entries = needs.entries(layers, experts, size)
    return Placement(layers, experts, size, context, wishes.dtype, entries)


Memory = cw.Device | None
"""A device with memory of its own, or None for the host's, which several devices may share."""


class _Needs:
    """The bytes that a model takes, and the room that the chosen devices have."""

    def __init__(
        self, checkpoint: Checkpoint, wishes: Wishes, chosen: list[cw.Device], context: int
    ) -> None:
        self._config, self._wishes, self._chosen = checkpoint.config, wishes, chosen
        self._context, self._count = context, checkpoint.config.layers
        self._outer, self._dense, self._experts = 0, [0] * self._count, [0] * self._count
        for name, tensor in checkpoint.tensors.items():
            nbytes = tensor.loaded_bytes(wishes.dtype)
            if name.startswith("blk."):
                kind = self._experts if "_exps" in name else self._dense
                kind[int(name.split(".")[1])] += nbytes
            else:
                self._outer += nbytes
        if wishes.experts is not None and not any(self._experts):
            raise ModelError(f"this model has no experts to put on {wishes.experts}")
        self._apart = None if wishes.experts is None else cw.device(wishes.experts)
        self.rooms: dict[Memory, float] = {None: USABLE * psutil.virtual_memory().total}
        for device in filter(None, [*chosen, self._apart]):
            free, total = device.memory()
            self.rooms[device] = USABLE * free if total else math.inf  # A total of 0 is unknown.

    def layer_devices(self, size: CacheSize) -> list[cw.Device]:
        split, placed = self._wishes.split, list[cw.Device]()
        ends = None if split is None else _ends(split, len(self._chosen), self._count)
        for index, device in enumerate(self._chosen):
            count = (ends[index] if ends else self._count) - len(placed)
            while count and not self._fits(placed + [device] * count, [], size):
                if ends:
                    need = self.taken(placed + [device] * count, [], size)[device]
                    raise ModelError(
                        f"{device} has room for {_size(self.rooms[device])}, but its {count} "
                        f"layers need {_size(need)}: change --split, or leave it out"
                    )
                count -= 1
            placed += [device] * count
        if len(placed) < self._count:
            raise self._no_room(size)
        return placed

    def expert_devices(self, layers: list[cw.Device], size: CacheSize) -> list[cw.Device]:
        placed: list[cw.Device] = []
        for own, nbytes in zip(layers, self._experts, strict=True):
            candidates = [self._apart] if self._apart else [own, *self._chosen]
            fitting = (d for d in candidates if self._fits(layers, [*placed, d], size))
            if (device := next(fitting, None) if nbytes else own) is None:
                raise self._no_room(size)
            placed.append(device)
        return placed

    def entries(
        self, layers: Sequence[cw.Device], experts: Sequence[cw.Device], size: CacheSize
    ) -> list[tuple[cw.Device, str, int]]:
        """What the devices of the first layers and of their experts hold."""
        config, sequences = self._config, size.state_rows - 1
        entries = [(layers[0], "embeddings and output", self._outer)]
        for device, numbers, span in _runs(layers):
            without = ", without experts" * any(self._experts[i] for i in numbers)
            cache = sum(cache_bytes(config, i, size, self._wishes.dtype) for i in numbers)
            entries.append((device, span + without, sum(self._dense[i] for i in numbers)))
            entries.append((device, f"cache of {span}", cache))
        for device, numbers, span in _runs(experts):
            if nbytes := sum(self._experts[i] for i in numbers):
                entries.append((device, f"experts of {span}", nbytes))
        packed = PACKED_ROWS * PAGE if sequences > 1 and layers[0].info.kind == "gpu" else 0
        working = working_bytes(config, max(min(LONGEST_CHUNK, self._context), packed, sequences))
        logits = 4 * LOGIT_COPIES * sequences * config.vocabulary
        for device in dict.fromkeys([*layers, *experts]):
            entries.append((device, "working memory", working + logits * (device == layers[0])))
        return entries

    def taken(
        self, layers: Sequence[cw.Device], experts: Sequence[cw.Device], size: CacheSize
    ) -> Counter[Memory]:
        taken = Counter[Memory]()
        for device, _, nbytes in self.entries(layers, experts, size):
            taken[device] += nbytes
            taken[None] += nbytes * device.info.in_host_memory
        return taken

    def _fits(self, layers: list[cw.Device], experts: list[cw.Device], size: CacheSize) -> bool:
        return all(n <= self.rooms[m] for m, n in self.taken(layers, experts, size).items())

    def _no_room(self, size: CacheSize) -> ModelError:
        together = [self._chosen[0]] * self._count
        need = self.taken(together, together, size)[self._chosen[0]]
        rooms = ", ".join(f"{d} has {_size(d.memory().free)} free" for d in self.rooms if d)
        return ModelError(
            f"the model does not fit: it needs {_size(need)} with a context of {self._context}, "
            f"and {rooms}. Use a smaller file or context, --quantize, or more devices"
        )


def _runs(devices: Sequence[cw.Device]) -> list[tuple[cw.Device, list[int], str]]:
    """Each run of layers on one device, with their numbers and those in words."""
    runs = [(d, list(run)) for d, run in groupby(range(len(devices)), devices.__getitem__)]
    return [(d, n, f"layers {n[0]} to {n[-1]}" if n[1:] else f"layer {n[0]}") for d, n in runs]


def _chosen(wishes: Wishes) -> list[cw.Device]:
    """The devices that may be used: in the order of a split, or else the fastest first."""
    chosen = [cw.device(d) for d in wishes.devices] if wishes.devices else cw.devices()
    if len(set(chosen)) < len(chosen):
        raise ModelError(f"a device is named twice in {', '.join(map(str, chosen))}")
    return chosen if wishes.split is not None else _fastest_first(chosen)


def _fastest_first(devices: list[cw.Device]) -> list[cw.Device]:
    """GPUs by their measured bandwidth, which bounds generation; then ``cpu``; then the rest."""
    gpus = [d for d in devices if d.info.kind == "gpu" and not d.info.after_cpu]
    if len(gpus) > 1:
        gpus.sort(key=_bandwidth, reverse=True)
    return gpus + sorted((d for d in devices if d not in gpus), key=lambda d: d.backend != "cpu")


def _bandwidth(device: cw.Device) -> float:
    """In arbitrary units, from the rates that the scheduler has measured and stored."""
    x = cw.broadcast_to(cw.zeros((), dtype=cw.float32, device=device), (1 << 24,))
    return 1 / cw.jit(cw.negative).plan(x).seconds


def _ends(split: Sequence[float], devices: int, layers: int) -> list[int]:
    if len(split) != devices:
        raise ModelError(f"--split needs a share for each of {devices} devices, not {len(split)}")
    if min(split) < 0 or not 0 < sum(split) < math.inf:
        raise ModelError(f"the shares of --split must be 0 or more, and not all 0: {list(split)}")
    return [round(layers * share / sum(split)) for share in accumulate(split)]


def _size(nbytes: float) -> str:
    return f"{nbytes / 2**30:.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:.1f} MiB"
