"""Runners for new sizes, without the op's rule and the plugins' hooks.

A kernel opts in with `Kernel.resize`. Later calls that differ from its own only in lengths and
strides then cost a few microseconds to bind, so a loop over ``a[i, :i]`` stays fast.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeAlias

from crosswire.plugin import Call, Spec
from crosswire.runtime import discovery, runners
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner

Key: TypeAlias = tuple[Any, ...]
Resizer: TypeAlias = Callable[[Key], Runner | None]
"""Gives the runner for a key of its form, unless the hooks must be asked."""


def form_of(key: Key) -> Key:
    """What the keys of calls that differ only in sizes have in common."""
    if len(key) == 3 and type(key[1]) is Spec:  # Half the time of the loop, for an operator.
        op, a, b = key
        return op, a.form, b.form if type(b) is Spec else b
    if len(key) == 4 and type(key[1]) is type(key[2]) is Spec and key[3] is None:  # And for `@`.
        return key[0], key[1].form, key[2].form, None
    return tuple([part.form if type(part) is Spec else part for part in key])


def resizer(key: Key, route: Route, in_place: bool, runner: Runner) -> Resizer | None:
    """For the form of this key, whose own runner is given.

    A key holds the spec of each array input in order, and then that of the output if it is given.
    """
    call, kernel = route.call, route.kernel
    output_for = call.op.resize
    if not (kernel and kernel.resize and output_for and _has_no_rival(route)):
        return None
    kernel_for, (first_output,) = kernel.resize, call.outputs
    places = [place for place, part in enumerate(key) if type(part) is Spec]
    count = sum(not spec.scalar for spec in call.inputs)
    given = places.pop() if len(places) > count else 0
    if places == list(range(start := places[0] if places else 0, start + count)):
        pick: Callable[[Key], Any] = itemgetter(slice(start, start + count))
    else:
        pick = itemgetter(*places)
    making = None if in_place else runners.making(call, kernel)
    writing, allocator = runners.writing(call), call.device.runtime.allocator

    def resize(key: Key) -> Runner | None:
        inputs = pick(key)
        output = output_for(call, inputs, key[given] if given else None)
        if output is None or not output.size or (found := kernel_for(inputs, output)) is None:
            return None
        if found is kernel:
            if in_place or output is first_output:
                return runner
            if making and output.contiguous:
                return making(output)
        if output.contiguous and not (in_place or found.scratch or found.make):
            return writing(found.run, output, allocator(output))
        # A runner needs no more of a call, and of its inputs only which are scalars.
        resized = Call(call.op, call.device, call.inputs, (output,))
        return runners.for_kernel(resized, found, in_place)

    return resize


def _has_no_rival(route: Route) -> bool:
    """Another plugin's hook may want just some sizes, so it must be asked for each."""
    backend, hooks = route.call.device.backend, (route.call.hook, "fused")
    return not any(
        plugin.implementations(backend, f"crosswire_{hook}")
        for plugin in discovery.serving(backend)
        if plugin.name != route.plugin
        for hook in hooks
    )
