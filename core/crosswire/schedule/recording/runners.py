"""The hot path of recording: for each signature, a function that writes its entry."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from crosswire.runtime.pending import OPEN
from crosswire.runtime.runners import FORMS_KEPT, Runner
from crosswire.schedule.recording.record import Signature, local
from crosswire.schedule.recording.sources import source

MOST_OPERANDS = 6
"""A function is written out for each list of up to this many operands."""

# `Record.append` for the usual call, without its loops. `admit` gives None for an array that needs
# more care. The lock would add a sixth to the time, so the runner instead checks at the last moment
# that no other thread has begun a cut. From that check on it calls only `list.append`, after which
# Python neither switches threads nor raises for Ctrl-C.
_BINDER = """
def bind(signature, spec, {checks}):
    def runner({operands}):
        record = local.record
        codes = record.codes
        entries = record.entries
        if len(entries) < record.attention:
            if record.watching:
                record.sources[len(entries)] = source()
            {checking}
            values = record.values
            last = len(values) - 1
            {coding}
            {making}
            if {coded} and record.open_codes is codes:
                {storing}
                {numbering}
                entries.append((signature, {codes}))
                return out
        elif record.credit > 1 and signature.work <= record.limit and len(OPEN) == 1:
            if eager := signature.eager:
                record.credit -= 1
                return eager({operands})
        return record.attend(signature, ({operands}))
    return runner
"""
_CODING = "c{i} = last if x{i} is values[last] else codes.get(id(x{i})) or record.admit(x{i})"
_MAKING = (
    "out = new(record.placeholder); out._spec = spec; out._base = None; out._offset = 0; "
    "key, code = id(out), len(values)"
)
_STORING = "codes[key] = code; values.append(out)"


def recording(signature: Signature) -> Runner:
    """The runner that adds a call to the present thread's record."""
    operands, outputs = signature.operands, signature.outputs
    if (
        signature.urgent
        or len(operands) > MOST_OPERANDS
        or len(outputs) > 1
        or (outputs and not outputs[0].contiguous)
    ):
        return lambda *operands: local.record.attend(signature, operands)
    checks = dict(signature.checks)
    scalars = tuple([spec.scalar for spec in operands])
    bind = _binder(scalars, signature.targets, tuple(checks), bool(outputs))
    return bind(signature, outputs[0] if outputs else None, *checks.values())


@lru_cache(maxsize=FORMS_KEPT)
def _binder(
    scalars: tuple[bool, ...], targets: tuple[int, ...], checked: tuple[int, ...], makes: bool
) -> Callable[..., Runner]:
    arrays = [i for i, scalar in enumerate(scalars) if not scalar]
    numbers = [i for i, scalar in enumerate(scalars) if scalar]
    coding = [_CODING.format(i=i) for i in arrays]
    coded = [f"c{i}" for i in arrays] + [f"record.admit_write(x{i})" for i in targets]
    text = _BINDER.format(
        checks="".join(f"check{i}, " for i in checked),
        operands="".join(f"x{i}, " for i in range(len(scalars))),
        checking="; ".join(f"check{i}(x{i})" for i in checked),
        coding="; ".join(coding),
        coded=" and ".join(coded) or "True",
        making=_MAKING if makes else "out = None",
        storing=_STORING if makes else "",
        numbering="; ".join(f"record.numbers.append(x{i})" for i in numbers),
        codes="".join(f"c{i}, " for i in arrays),
    )
    scope: dict[str, Any] = {
        "local": local,
        "OPEN": OPEN,
        "new": object.__new__,
        "__name__": __name__,
    }
    scope["source"] = source
    exec(text, scope)
    return scope["bind"]
