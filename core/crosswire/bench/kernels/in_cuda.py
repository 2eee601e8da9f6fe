"""The same programs in plain CUDA C, without bounds checks, with one thread for each iteration."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from crosswire.plugin import Device
from crosswire.plugin.layout import ceil_div

BLOCK = 256
PLANE_BLOCK = 32, 8
REDUCING_BLOCKS_A_UNIT = 8

# Each kernel takes the program's arguments, and then the first two lengths of each array.
SOURCE = r"""
#define KERNEL extern "C" __global__ void
#define ONE(n) const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;
#define TWO(h, w) const int j = blockIdx.x * blockDim.x + threadIdx.x, \
    i = blockIdx.y * blockDim.y + threadIdx.y; if (i >= h || j >= w) return;

KERNEL escape_times(const float2* c, int limit, int* out, int h, int w) {
    TWO(h, w)
    const float2 own = c[i * w + j];
    float x = own.x, y = own.y;
    int n = 0;
    for (; n < limit && x * x + y * y < 4; n++) {
        const float next = x * x - y * y + own.x;
        y = 2 * x * y + own.y, x = next;
    }
    out[i * w + j] = n;
}

KERNEL heat_step(const float* u, float rate, float* out, int h, int w) {
    TWO(h - 1, w - 1)
    if (i == 0 || j == 0) return;
    const int at = i * w + j;
    out[at] = u[at] + rate * (u[at - w] + u[at + w] + u[at - 1] + u[at + 1] - 4 * u[at]);
}

KERNEL blur(const float* image, const float* weights, float* out, int h, int w) {
    TWO(h, w)
    float total = 0;
    for (int k = -2; k < 3; k++)
        for (int m = -2; m < 3; m++)
            total += weights[(k + 2) * 5 + m + 2]
                * image[min(max(i + k, 0), h - 1) * w + min(max(j + m, 0), w - 1)];
    out[i * w + j] = total;
}

KERNEL option_prices(const float* price, const float* strike, const float* years, float rate,
                     float volatility, float* out, int n) {
    ONE(n)
    const float spread = volatility * sqrtf(years[i]);
    const float d = (logf(price[i] / strike[i]) + rate * years[i]) / spread + 0.5f * spread;
    const float high = 0.5f + 0.5f * erff(d * 0.70710678f);
    const float low = 0.5f + 0.5f * erff((d - spread) * 0.70710678f);
    out[i] = price[i] * high - strike[i] * expf(-rate * years[i]) * low;
}

KERNEL forces(const float* places, const float* masses, float* out, int n) {
    ONE(n)
    float x = 0, y = 0, z = 0;
    for (int j = 0; j < n; j++) {
        const float dx = places[3 * j] - places[3 * i], dy = places[3 * j + 1] - places[3 * i + 1];
        const float dz = places[3 * j + 2] - places[3 * i + 2];
        const float squared = dx * dx + dy * dy + dz * dz + 0.01f;
        const float pull = masses[j] / (squared * sqrtf(squared));
        x += pull * dx, y += pull * dy, z += pull * dz;
    }
    out[3 * i] = x, out[3 * i + 1] = y, out[3 * i + 2] = z;
}

KERNEL nearest_centres(const float* points, const float* centres, int* out, int n, int axes,
                       int count) {
    ONE(n)
    int best = 0;
    float least = __int_as_float(0x7f800000);
    for (int k = 0; k < count; k++) {
        float distance = 0;
        for (int axis = 0; axis < axes; axis++) {
            const float apart = points[i * axes + axis] - centres[k * axes + axis];
            distance += apart * apart;
        }
        if (distance < least) best = k, least = distance;
    }
    out[i] = best;
}

KERNEL sparse_product(const int* starts, const int* columns, const float* values, const float* x,
                      float* out, int ends) {
    ONE(ends - 1)
    float total = 0;
    for (int k = starts[i]; k < starts[i + 1]; k++) total += values[k] * x[columns[k]];
    out[i] = total;
}

KERNEL histogram(const float* x, int* out, int n, int, int bins) {
    ONE(n)
    atomicAdd(out + min((int)(x[i] * bins), bins - 1), 1);
}

KERNEL standardised_rows(const float* x, float* out, int n, int w) {
    ONE(n)
    float total = 0, squares = 0;
    for (int j = 0; j < w; j++) total += x[i * w + j], squares += x[i * w + j] * x[i * w + j];
    const float mean = total / w, scale = 1 / sqrtf(squares / w - mean * mean);
    for (int j = 0; j < w; j++) out[i * w + j] = (x[i * w + j] - mean) * scale;
}

KERNEL squared_error(const float* x, const float* y, float* out, int n) {
    float total = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        total += (x[i] - y[i]) * (x[i] - y[i]);
    for (int gap = 16; gap; gap /= 2) total += __shfl_down_sync(~0u, total, gap);
    if (threadIdx.x % 32 == 0) atomicAdd(out, total);
}
"""
_ON_A_PLANE = ("escape_times", "heat_step", "blur")


def prepared(function: Callable[..., Any], args: list[Any], device: Device) -> tuple[Any, ...]:
    """What runs a program, what waits for it, and its first result."""
    cupy, name = import_module("cupy"), function.__name__
    cupy.cuda.Device(device.index).use()
    sizes = [np.int32(n) for x in args if isinstance(x, np.ndarray) for n in (*x.shape, 1)[:2]]
    grid: tuple[int, ...] = (ceil_div(len(args[0]), BLOCK),)
    block: tuple[int, ...] = (BLOCK,)
    if name in _ON_A_PLANE:
        grid, block = tuple(map(ceil_div, args[0].shape[::-1], PLANE_BLOCK)), PLANE_BLOCK
    elif name == "squared_error":
        grid, args = (
            (REDUCING_BLOCKS_A_UNIT * device.info.compute_units,),
            [*args, np.zeros((), "f4")],
        )
    number = {int: np.int32, float: np.float32}
    given: list[Any] = [number.get(type(x), cupy.asarray)(x) for x in args]
    kernel, everything = cupy.RawKernel(SOURCE, name).kernel, (*given, *sizes)

    def run() -> None:
        kernel(grid, block, everything)

    run()
    return run, lambda result: cupy.cuda.Device().synchronize(), given[-1].get().astype(np.float64)
