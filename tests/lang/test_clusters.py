"""Teams that are larger than a work-group."""

import operator

import numpy as np
import pytest

import crosswire as cw
from crosswire import gpu, lang
from crosswire.errors import KernelError
from crosswire.lang.builder import Builder
from crosswire.lang.render import render
from crosswire.lang.signature import traced

GROUP, INT32 = 64, np.dtype("int32")


def sums(x, rounds, *, team):
    """Three reductions in a row, and then some in a loop, which take different buffers."""
    own = x + (lang.group_id() * GROUP + lang.local_id())
    for _ in lang.unrolled(3):
        own[0] = (own[0] + team.reduce(own[0] * team.member, operator.add)) % 101
    for _ in range(rounds):
        own[0] = (own[0] + team.reduce(own[0] * team.member, operator.add)) % 101


def text_for(generation, team):
    dialect, forms = gpu.dialects.cuda(generation), [gpu.Operand(0, INT32), INT32]
    return render(traced(sums, forms, {"team": team}, Builder(dialect.target, GROUP)), dialect).text


def test_all_groups_of_a_cluster_run_before_any_writes_to_another():
    head, body = text_for(90, lang.Team(4 * GROUP)).split("const Numbers given")
    assert "__cluster_dims__(4, 1, 1) sums(" in head
    assert body.index("barrier.cluster") < body.index("of_peer")
    assert "cluster" not in text_for(90, lang.Team(GROUP))


@pytest.mark.parametrize(("generation", "groups"), [(80, 2), (90, 16)])
def test_a_team_that_is_too_large_for_the_device_is_an_error(generation, groups):
    with pytest.raises(KernelError, match=f"a team spans {groups} work-groups"):
        text_for(generation, lang.Team(groups * GROUP))


@pytest.mark.parametrize(("size", "apart"), [(128, 1), (512, 1), (64, 4), (16, 32)])
def test_a_team_reduces_across_the_groups_of_a_cluster(size, apart):
    found = [d for d in cw.devices() if d.backend == "cuda" and gpu.limits(d).cluster > 1]
    if not found:
        pytest.skip("needs a GPU with clusters")
    host = np.random.default_rng(0).integers(0, 101, (100, size, apart), INT32)
    x, team = cw.asarray(host, device=found[0]), lang.Team(size, apart)
    run = gpu.launch(x.device, sums, x.size // GROUP, GROUP, gpu.Operand(0, INT32), 5, team=team)
    run(x._handle)
    cw.synchronize(x.device)
    for _ in range(3 + 5):
        host = (host + (host * np.arange(size)[:, None]).sum(1, keepdims=True)) % 101
    np.testing.assert_array_equal(cw.to_numpy(x + 0), host)
