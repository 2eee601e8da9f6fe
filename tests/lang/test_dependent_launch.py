import numpy as np

from crosswire import gpu, lang
from crosswire.lang.builder import Builder
from crosswire.lang.render import render
from crosswire.lang.signature import traced


def perhaps(x, count):
    if count == 0:
        return
    x[0] = count


def late(x, count):
    lang.start_late()
    x[0] = count


def text_of(kernel):
    dialect, int32 = gpu.dialects.cuda(90), np.dtype("int32")
    function = traced(kernel, [gpu.Operand(0, int32), int32], {}, Builder(dialect.target, 64))
    return render(function, dialect).text


def test_a_kernel_waits_for_the_one_before_it_even_if_it_ends_early():
    text = text_of(perhaps)
    assert text.count("griddepcontrol.wait") == 1
    assert text.index("griddepcontrol.wait") < text.index("if (") < text.index("return;")


def test_a_kernel_that_starts_late_has_no_wait():
    assert "griddepcontrol" not in text_of(late)
