"""A computed zero-dimensional result behaves as NumPy's scalar, and a created one as its array."""

import copy
import pickle

import numpy as np
import pytest

import crosswire as cw


def updates_in_place(code):
    x = cw.asarray([1.0, 2.0, 3.0], dtype=cw.float32)
    before = after = eval(code, {"cw": cw, "np": np, "copy": copy, "pickle": pickle, "x": x})
    after *= 0
    assert before.shape == ()
    assert after.item() == 0
    return after is before


@pytest.mark.parametrize(
    "code",
    [
        *["x[1]", "x[1, ...][()]", "x[cw.asarray(1)]", "next(iter(x))", "x[0] + 1", "-x[0]"],
        *["x.sum()", "cw.mean(x)", "cw.std(x)", "cw.argmax(x)", "x @ x", "x[0].astype('int32')"],
        *["np.dot(x, x)", "np.linalg.norm(x)", "np.count_nonzero(x)", "np.einsum('i,i', x, x)"],
        *["cw.linalg.det(cw.eye(2))", "x.sum().to_device('reference')", "np.unstack(x)[0]"],
        *["(x * 1j).sum().real", "cw.imag(x[0] * 1j)", "np.real(x[0] + 1j)", "x.sum().imag"],
        *["x.sum().T", "x.sum().squeeze()", "np.transpose(x[0])", "cw.astype(x[0], cw.int32)"],
    ],
)
def test_a_computed_result_is_rebound(code, device):
    assert not updates_in_place(code)


@pytest.mark.parametrize(
    "code",
    [
        *["cw.asarray(2)", "cw.asarray(np.array(2))", "cw.asarray(x.sum())", "cw.full((), 2)"],
        *["cw.zeros(())", "cw.ones(())", "cw.empty((), dtype=cw.int32)", "cw.zeros_like(x[0])"],
        *["x[0].copy()", "copy.deepcopy(x[0])", "pickle.loads(pickle.dumps(cw.ones(())))"],
        *["x[1, ...]", "x[:1].reshape(())", "cw.ones(()).to_device('reference')"],
        *["cw.ones(()).astype('int32')", "cw.from_dlpack(np.array(2), copy=True)"],
        *["cw.astype(cw.ones(()), cw.int32)", "cw.asarray(1j).imag", "cw.ones(()).T"],
    ],
)
def test_a_created_array_or_a_view_is_updated_in_place(code, device):
    assert updates_in_place(code)


def test_a_running_total_keeps_its_history(device):
    def history(x):
        total, out = 0, []
        for i in range(3):
            total += x[i]
            out.append(total)
        return out

    for run in (history, cw.jit(history)):
        assert [total.item() for total in run(cw.asarray([1, 2, 3]))] == [1, 3, 6]


def test_a_rebound_result_is_promoted_and_can_still_be_assigned_to(device):
    x = cw.asarray([1, 2])
    total = x.sum()
    total /= 2
    assert total.item() == 1.5
    total[...] = 7
    x[0] += 5
    assert (total.item(), x.tolist()) == (7, [6, 2])


def test_a_part_of_a_computed_complex_number_is_updated_apart_from_it(device):
    def parts(x):
        whole = x.sum()
        part = whole.real
        part += 10
        whole.imag += 1
        return whole, part

    for run in (parts, cw.jit(parts), cw.jit(parts, static=True)):
        whole, part = run(cw.asarray([1 + 2j, 3j], dtype=cw.complex64))
        assert (whole.item(), part.item()) == (1 + 6j, 11)


def test_a_computed_integer_repeats_a_sequence(device):
    count = cw.asarray([1, 1]).sum()
    assert ([0] * count, count * (1,), "-" * count) == ([0, 0], (1, 1), "--")
