"""Hands several kernels to their backend as one function of the arrays and numbers of a call."""

from collections.abc import Sequence

from crosswire.plugin import Device, Kernel, Spec
from crosswire.plugin.abilities import Launch, Linking, Parameter
from crosswire.schedule.graph import Node
from crosswire.schedule.running.blame import blame
from crosswire.schedule.running.operands import Arguments, Env, Step, converter


def linked(
    device: Device, kernels: Sequence[tuple[Kernel, Arguments]], suspects: Sequence[Node]
) -> Step:
    """The step that runs these kernels. An error names the ``suspects``."""
    places = list(dict.fromkeys([place for _, given in kernels for place in given.places]))
    whole = {place: Parameter(number) for number, place in enumerate(places)}
    scalars: dict[tuple[int, Spec], Parameter] = {}
    launches = []
    for kernel, given in kernels:
        args = given.known.copy()
        for i, place in given.whole:
            args[i] = whole[place]
        for i, place, ref in given.views:
            args[i] = Parameter(whole[place].number, ref.offset * ref.spec.itemsize)
        for i, place, spec in given.numbers:
            args[i] = scalars.setdefault((place, spec), Parameter(len(places) + len(scalars)))
        launches.append(Launch(kernel, tuple(args)))
    backend: Linking = device.runtime  # type: ignore[assignment]
    run = backend.link(device, launches, len(places) + len(scalars))
    numbers = [(place, converter(spec)) for place, spec in scalars]

    def step(env: Env) -> None:
        args = []
        for place in places:
            args.append(env[place]._handle)
        for place, convert in numbers:
            args.append(convert(env[place]))
        try:
            run(*args)
        except Exception as error:
            blame(error, suspects)
            raise

    return step
