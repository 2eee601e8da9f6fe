"""Programs that filter, resample and reconstruct images."""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


@program(lambda r, n: [r.uniform(n, n)], gpu=(4096,), cpu=(1536,), tiny=(11,))
def harris_corners(xp: Any, image: Any) -> Any:
    def window(x: Any) -> Any:
        x = x[:-2] + x[1:-1] + x[2:]
        return x[:, :-2] + x[:, 1:-1] + x[:, 2:]

    across, down = image[:, 2:] - image[:, :-2], image[2:] - image[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = window(gx * gx), window(gy * gy), window(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@program(lambda r, n: [r.uniform(n, n)], gpu=(3072,), cpu=(768,), tiny=(9,))
def bilateral_filter(xp: Any, image: Any) -> Any:
    height, width = image.shape
    centre, total, weights = image[2:-2, 2:-2], 0.0, 0.0
    for i in range(5):
        for j in range(5):
            near = image[i : height - 4 + i, j : width - 4 + j]
            weight = xp.exp(-((near - centre) ** 2) / 0.08 - ((i - 2) ** 2 + (j - 2) ** 2) / 4.5)
            total, weights = total + weight * near, weights + weight
    return total / weights


@program(
    lambda r, *shape: [r.whole(*shape, 3, below=256).astype(np.uint8), r.uniform(3, low=0.8)],
    gpu=(8, 1080, 1920),
    cpu=(1, 1080, 1920),
    tiny=(2, 6, 10),
    part=(np.s_[-1:],),
)
def chroma_subsampling(xp: Any, frames: Any, gains: Any) -> Any:
    count, height, width, _ = frames.shape
    rgb = xp.astype(frames, gains.dtype) / 255 * gains
    luma = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    chroma = xp.stack([0.564 * (rgb[..., 2] - luma), 0.713 * (rgb[..., 0] - luma)], axis=1)
    blocks = xp.reshape(chroma, (count, 2, height // 2, 2, width // 2, 2))
    return luma, xp.mean(blocks, axis=(3, 5))


def _flow(r: Draw, n: int) -> list[Any]:
    down, across = np.indices((n, n), np.float32)
    return [down + r.normal(n, n), across + r.normal(n, n), r.uniform(n, n, 3)]


@program(_flow, gpu=(2048,), cpu=(768,), tiny=(7,), part=(np.s_[::31],) * 2)
def bilinear_warp(xp: Any, y: Any, x: Any, image: Any) -> Any:
    y, x = xp.clip(y, 0, image.shape[0] - 2), xp.clip(x, 0, image.shape[1] - 2)
    i, j = xp.astype(xp.floor(y), xp.int64), xp.astype(xp.floor(x), xp.int64)
    down, across = (y - xp.floor(y))[..., None], (x - xp.floor(x))[..., None]
    top = image[i, j] * (1 - across) + image[i, j + 1] * across
    bottom = image[i + 1, j] * (1 - across) + image[i + 1, j + 1] * across
    return top * (1 - down) + bottom * down


@program(
    lambda r, voxels, samples: [r.uniform(voxels, 2), r.normal(samples, 2), r.complex(samples)],
    gpu=(2**15, 2048),
    cpu=(2048, 512),
    tiny=(11, 7),
    part=(np.s_[::97],),
)
def mri_reconstruction(xp: Any, voxels: Any, frequencies: Any, signal: Any) -> Any:
    phase = xp.sum(voxels[:, None, :] * frequencies[None, :, :], axis=-1)
    return xp.abs(xp.sum(signal * xp.exp(6.2831853j * phase), axis=1))


PROGRAMS = harris_corners, bilateral_filter, chroma_subsampling, bilinear_warp, mri_reconstruction
