"""Libraries that lack views or in-place writes, as backends with the default handles."""

from importlib.util import find_spec

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from crosswire import testing
from crosswire.plugin import Backend, Device, DeviceInfo

JAX = """
import jax

jax.config.update("jax_enable_x64", True)

class Jax(Backend):
    namespace = jax.numpy

    def from_numpy(self, host, device):
        return jax.numpy.array(host)

    def to_numpy(self, array):
        return np.asarray(array)

    def set_items(self, array, key, values):
        return array.at[key].set(values)

crosswire_backend = backend("jax", base=Jax)
"""


class ForwardsOnly(Backend):
    name, namespace = "forwards", np

    def devices(self):
        return [DeviceInfo("no negative strides")]

    def from_numpy(self, host, device):
        return host.copy()

    def to_numpy(self, array):
        return array

    def bind(self, function, device):
        return np.errstate(all="ignore")(function)

    def strided(self, flat, spec, offset):
        if min(spec.strides, default=0) < 0:
            return None
        return as_strided(flat[offset:], spec.shape, [s * flat.itemsize for s in spec.strides])


class Immutable(ForwardsOnly):
    def strided(self, flat, spec, offset):
        return None

    def set_items(self, array, key, values):
        changed = array.copy()
        changed[key] = values
        changed.flags.writeable = False
        return changed


@pytest.mark.parametrize("kind", [ForwardsOnly, Immutable])
def test_views_and_updates_conform_on_a_library_that_lacks_them(kind):
    backend = kind()
    device = Device(backend, 0, backend.devices()[0])
    testing.assert_conforms(device, "add", "astype", "gather", "scatter", "concat")


@pytest.mark.skipif(not find_spec("jax"), reason="needs jax")
def test_views_of_an_immutable_jax_array_see_each_others_writes(install):
    code = """
        x = cw.reshape(cw.arange(6), (2, 3))
        column = x[::-1, 1]
        column += 10
        x[0, [0, 2]] = cw.sum(column)
        print(x.device, x.tolist(), column.tolist())
    """
    printed = install(jax=JAX).output(code, plugins="jax")
    assert printed == "jax:0 [[25, 11, 25], [3, 14, 5]] [14, 11]"
