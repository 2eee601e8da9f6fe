"""The kernels that ``jit`` writes compile for each architecture."""

import pytest

import crosswire as cw
from crosswire.gpu import compiling
from crosswire.schedule.static import call


class Planned(Exception):
    """Carries a graph out of ``jit`` before it needs the card's memory."""


@pytest.fixture
def kernels(monkeypatch):
    """Compiles the kernels of a jitted function, and names them."""

    def stop(graph):
        raise Planned(graph)

    def names(function, *arrays):
        with pytest.raises(Planned) as planned:
            cw.jit(function, static=True).plan(*arrays)
        return [node.kernel.name for node in planned.value.args[0].nodes]

    monkeypatch.setattr(call, "Compiled", stop)
    return names


def test_a_loop_program_compiles(blank, kernels):
    def nearest(points, centres):
        return cw.argmin(cw.sum((points[:, None] - centres) ** 2, axis=2), axis=1)

    assert kernels(nearest, blank((100_000, 8)), blank((64, 8))) == ["loops across"]


@pytest.mark.parametrize(("points", "is_early"), [(8192, False), (4_000_000, True)])
def test_a_long_kernel_starts_early_only_if_it_fills_the_card(
    blank, kernels, monkeypatch, points, is_early
):
    sources, loaded = [], compiling.loaded
    monkeypatch.setattr(compiling, "loaded", lambda d, s: sources.append(s) or loaded(d, s))
    kernels(lambda x, y: cw.sum(cw.exp(x[:, None] * y), axis=1), blank((points,)), blank((9001,)))
    assert ("griddepcontrol" in sources[-1].text) == is_early


def test_bundles_compile(blank, kernels):
    def clipped(*gradients):
        norms = [cw.sum(gradient**2) for gradient in gradients]
        for gradient, norm in zip(gradients, norms, strict=True):
            gradient /= cw.sqrt(norm + 1)

    arrays = [blank(shape) for shape in [(700, 1000), (300, 1000), (300, 777), (90_001,)]]
    assert kernels(clipped, *arrays) == ["loops, bundle of 4"] * 2
