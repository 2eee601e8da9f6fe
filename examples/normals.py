"""Surface normals of a point cloud: the direction in which each point's neighbours spread least.

python examples/normals.py [DEVICE]
"""

import sys

import crosswire as cw

POINTS, NEIGHBOURS = 2000, 12


def normals(points: cw.Array) -> cw.Array:
    """A unit vector for each row of ``points``, up to its sign."""
    # The squared distance, negated and without the term that is the same all along a row.
    nearness = 2 * (points @ points.mT) - cw.vecdot(points, points)
    patches = points[cw.top_k(nearness, NEIGHBOURS).indices]
    patches -= cw.mean(patches, axis=1, keepdims=True)
    return cw.linalg.eigh(patches.mT @ patches).eigenvectors[..., 0]


def main(device: str | None = None) -> float:
    points = cw.random.default_rng(0, device=device).standard_normal((POINTS, 3), cw.float32)
    points /= cw.linalg.vector_norm(points, axis=1, keepdims=True)
    # On the unit sphere, each point is its own normal.
    cosines = cw.minimum(cw.abs(cw.vecdot(normals(points), points)), 1)
    error = float(cw.mean(cw.acos(cosines))) * 180 / cw.pi
    print(f"{POINTS:,} normals on {points.device}: {error:.1f} degrees from the truth on average")
    return error


if __name__ == "__main__":
    main(*sys.argv[1:])
