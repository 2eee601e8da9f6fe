"""PageRank of a random graph in which a few pages get most of the links.

python examples/pagerank.py [DEVICE]
"""

import sys

import numpy as np
import scipy.sparse

import crosswire as cw

PAGES, LINKS = 2000, 10_000
DAMPING = 0.85


def web() -> scipy.sparse.csr_array:
    """Row ``i`` holds the links that leave page ``i``."""
    rng = np.random.default_rng(0)
    ends = rng.integers(PAGES, size=LINKS), (PAGES * rng.random(LINKS) ** 3).astype(int)
    return scipy.sparse.csr_array((np.ones(LINKS, np.float32), ends), shape=(PAGES, PAGES))


def pagerank(links: cw.sparse.csr_array, rounds: int = 80) -> cw.Array:
    """Each page's share of a random surfer's time. Each round shrinks the error by `DAMPING`."""
    pages = links.shape[0]
    rank = cw.full(pages, 1 / pages, dtype=links.dtype, device=links.device)
    leaving = links @ cw.ones_like(rank)
    share = cw.where(leaving > 0, DAMPING / leaving, 0)

    @cw.jit
    def surf(rank):
        followed = links.T @ (share * rank)
        # Whoever follows no link, or finds none, starts again anywhere.
        return followed + (1 - cw.sum(followed)) / pages

    for _ in range(rounds):
        rank = surf(rank)
    return rank


def main(device: str | None = None) -> cw.Array:
    rank = pagerank(cw.sparse.csr_array(web(), device=device))
    shares, pages = cw.top_k(rank, 3)
    for page, share in zip(pages.tolist(), shares.tolist(), strict=True):
        print(f"page {page}: {share:.2%} (on {rank.device})")
    return rank


if __name__ == "__main__":
    main(*sys.argv[1:])
