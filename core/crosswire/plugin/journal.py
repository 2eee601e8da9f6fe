"""Brings an index out of range, which a device finds after the call has returned, to its readers.

Each launch of a kernel that takes indices gets a report of its own in host memory. From then until
the next wait, the device's journal notes which addresses every kernel reads and writes. Nearly
always the wait finds the reports blank, and drops the notes. Otherwise it follows them to find the
memory that depends on the bad index. `IndexError` is then raised by a read of that memory in any
thread or, if none comes first, by the next wait of the thread that made the call.
"""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, ParamSpec, TypeAlias, TypeVar

from crosswire.plugin import failures, spoiled
from crosswire.plugin.abilities import Launch
from crosswire.plugin.call import Call, Handle, Kernel
from crosswire.plugin.device import Device
from crosswire.plugin.spec import Spec
from crosswire.plugin.spoiled import Fault, Stretch

Args = ParamSpec("Args")
Result = TypeVar("Result")

TAKE_INDICES = ("gather", "scatter", "segment_sum", "quant_rows", "expert_linear")
"""The ops whose kernels are all given a report. See `gets_report` for the others."""
REPORT_BYTES = 16
REPORTS_AT_ONCE = 256
MOST_NOTES = 4096
"""With more notes than this, a launch waits for the device, which bounds the journal's size."""
OLDEST_FAULT = 100_000
"""A fault that was raised is forgotten after this many notes, as following it takes time."""

Note: TypeAlias = tuple[Any, ...]
"""A `Call`, a `_Recording`, or a number of bytes that hold new values; then the `Report` or the
`_Recording` to check, or None; then addresses."""


class _Thread(threading.local):
    report: "Report"
    """That of the launch which this thread is making."""

    def __init__(self) -> None:
        self.inbox: list[tuple[Journal, Fault]] = []
        """The faults of this thread's calls, which its next wait on their device raises."""


thread = _Thread()


def for_this_thread(function: Callable[Args, Result]) -> Callable[Args, Result]:
    """``function``, whose launches and waits count as this thread's, whichever thread runs it."""
    inbox = thread.inbox

    def delegated(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        own, thread.inbox = thread.inbox, inbox
        try:
            return function(*args, **kwargs)
        finally:
            thread.inbox = own

    return delegated


class Report:
    """Two ``i64`` where a kernel leaves an index out of range, and its axis's length (-1 for 0)."""

    __slots__ = ("handle", "inbox", "words")
    inbox: list[tuple["Journal", Fault]]

    def __init__(self, handle: Handle, address: int) -> None:
        self.handle, self.words = handle, (ctypes.c_int64 * 2).from_address(address)
        self.words[1] = 0


class _Recording:
    """The notes of recorded launches. Every replay writes to the same reports."""

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.reports: list[Report] = []
        self.inbox: list[tuple[Journal, Fault]] | None = None

    def failed(self) -> list[Report]:
        return [report for report in self.reports if report.words[1]]


class Journal:
    """The notes of one device. Making one does not touch the driver.

    ``address`` is the dotted attribute of a handle that holds its address. ``drain()`` waits for
    the work so far. ``new_reports(offsets)`` allocates ``offsets.stop`` bytes of host memory that
    kernels can write, and gives a handle for each offset. If ``drain`` takes a reentrant lock, pass
    that as ``lock``. A device that runs some kernels at once can save their notes: ``idle()`` says
    whether its kernels are known to have ended.
    """

    def __init__(
        self,
        address: str,
        drain: Callable[[], object],
        new_reports: Callable[[range], Sequence[Handle]],
        lock: AbstractContextManager[object] | None = None,
        idle: Callable[[], bool] = bool,
    ) -> None:
        self.notes: list[Note] = []
        self.spoiled: list[Stretch] = []
        """While these two lists are empty, nothing needs to be noted."""
        self._attribute, self._address = address, attrgetter(address)
        self._drain, self._new_reports, self._idle = drain, new_reports, idle
        self._lock = lock or threading.RLock()
        self._blank: list[Report] = []

    def renew(self, handle: Handle, nbytes: int) -> None:
        """Note that this memory is a new array's, or is about to be filled by a copy."""
        if self.notes or self.spoiled:
            self.notes.append((nbytes, None, self._address(handle)))

    def wait(
        self,
        handle: Handle = None,
        spec: Spec | None = None,
        drain: Callable[[], object] | None = None,
    ) -> None:
        """Wait for the work so far. Raise if this array depends on a fault, or this thread has one.

        ``drain`` takes the place of the usual wait: a blocking copy is one.
        """
        self._settle(drain)
        inbox = thread.inbox
        if not (self.spoiled or inbox):
            return
        with self._lock:
            own = [entry for entry in list(inbox) if entry[0] is self]
            for entry in own:
                inbox.remove(entry)
            due = [fault for _, fault in own if not fault.raised]
            reads = [spoiled.span(self._address(handle), spec)] if spec else []
            if read := spoiled.cause(self.spoiled, reads):
                due.insert(0, read)
            for fault in due:
                fault.raised = True
        if due:
            raise failures.error(due[0].index, due[0].length)

    def check(self, handle: Handle, spec: Spec) -> None:
        """`wait`, but only if the array could depend on a fault."""
        if self.notes or self.spoiled:
            self.wait(handle, spec)

    def watch(self, call: Call, kernel: Kernel) -> Kernel:
        """A kernel that does the same, and takes notes."""
        arrays = tuple([not spec.scalar for spec in call.inputs])
        resize = kernel.resize and partial(self._resized, call, arrays, kernel.resize)
        run, make = self._noting(call, arrays, kernel)
        return replace(kernel, run=run, make=make, resize=resize)

    def _noting(self, call: Call, arrays: tuple[bool, ...], kernel: Kernel) -> tuple[Any, Any]:
        """The kernel's ``run`` and ``make``, which take notes."""
        reports = gets_report(call, kernel)
        bind = _binder(self._attribute, arrays, len(call.outputs), len(kernel.scratch), reports)
        run, make = bind(self, call, kernel.run, kernel.make)
        run.unwatched = call, kernel, reports
        return run, kernel.make and make

    def _resized(
        self,
        call: Call,
        arrays: tuple[bool, ...],
        resize: Callable[[tuple[Spec, ...], Spec], Kernel | None],
        inputs: tuple[Spec, ...],
        output: Spec,
    ) -> Kernel | None:
        """`Kernel.resize`. Notes hold the sizes of arrays, so each size gets its own kernel."""
        found = resize(inputs, output)
        if found is None or _takes_notes(found):
            return found
        plain, notes, spoiled, noting = found.run, self.notes, self.spoiled, None

        def run(*handles: Handle) -> object:
            # Most such kernels run once, with nothing to note.
            nonlocal noting
            if not (notes or spoiled):
                return plain(*handles)
            noting = noting or self._noting(_with_specs(call, inputs, output), arrays, found)[0]
            return noting(*handles)

        if not (found.make or found.reports):
            return Kernel(run, found.name, found.priority, found.capturable, found.scratch)
        both = self._noting(_with_specs(call, inputs, output), arrays, found)
        return Kernel(both[0], found.name, found.priority, found.capturable, found.scratch, both[1])

    def record(
        self, launches: Sequence[Launch], record: Callable[[list[Launch]], Callable[[], None]]
    ) -> Callable[[], None]:
        """`Replayable.record`, given what records kernels that take no notes."""
        recording = _Recording()
        weakref.finalize(recording, self._blank.extend, recording.reports).atexit = False
        replay = record([self._recorded(launch, recording) for launch in launches])
        notes, note = self.notes, (recording, recording if recording.reports else None)

        def without_reports() -> None:
            replay()
            if notes or self.spoiled:
                notes.append(note)
                if len(notes) > MOST_NOTES:
                    self._settle()

        def with_reports() -> None:
            # No replay may be in flight and unnoted when a wait reads the reports.
            with self._lock:
                # Between two waits the reports cannot tell replays apart, so those have one caller.
                if notes and (recording.inbox is not thread.inbox or len(notes) > MOST_NOTES):
                    self._settle()
                recording.inbox = thread.inbox
                replay()
                if notes or self.spoiled or not self._idle() or recording.failed():
                    notes.append(note)

        return with_reports if recording.reports else without_reports

    def _recorded(self, launch: Launch, recording: _Recording) -> Launch:
        if not _takes_notes(launch.kernel):
            return launch
        call, kernel, reports = launch.kernel.run.unwatched  # type: ignore[attr-defined]
        report = self._take_report() if reports else None
        given = zip((*call.inputs, *call.outputs), launch.args, strict=False)
        addresses = [self._address(handle) for spec, handle in given if not spec.scalar]
        recording.notes.append((call, report, *addresses))
        if report:
            recording.reports.append(report)
            kernel = replace(kernel, run=partial(_with_report, report, kernel.run))
        return Launch(kernel, launch.args)

    def _take_report(self) -> Report:
        while True:
            try:
                return self._blank.pop()
            except IndexError:
                handles = self._new_reports(range(0, REPORTS_AT_ONCE * REPORT_BYTES, REPORT_BYTES))
            self._blank += [Report(handle, self._address(handle)) for handle in handles]

    def _settle(self, drain: Callable[[], object] | None = None) -> None:
        """Wait, and replace the notes so far by what they spoil."""
        drain = drain or self._drain
        if not self.notes:
            drain()
            return
        with self._lock:
            # A launch is noted after it is made, so the wait covers all of these.
            notes = self.notes[:]
            drain()
            checks = {note[1] for note in notes if note[1]}
            single = [check for check in checks if type(check) is Report]
            failed = {report: report.inbox for report in single if report.words[1]}
            for recording in checks.difference(single):
                failed |= dict.fromkeys(recording.failed(), recording.inbox)
            if failed or self.spoiled:
                self._follow(notes, failed)
            # Only now, so that other threads never find both lists empty in between.
            del self.notes[: len(notes)]
            for report in failed:
                report.words[1] = 0
            self._blank += single

    def _follow(self, notes: list[Note], failed: dict[Report, Any]) -> None:
        faults = {report: Fault(*report.words) for report in failed}
        left, notes = list(self.spoiled), list(_expanded(notes))
        for what, report, *addresses in notes:
            if isinstance(what, int):
                left = spoiled.overwritten(left, (addresses[0], addresses[0] + what))
            elif left or report in faults:
                left = spoiled.after_kernel(left, what, addresses, faults.get(report))
        for fault in {stretch.fault for stretch in left if stretch.fault.raised}:
            fault.age += len(notes)
        self.spoiled[:] = [stretch for stretch in left if stretch.fault.age < OLDEST_FAULT]
        for report, inbox in failed.items():
            inbox.append((self, faults[report]))


def of(device: Device) -> Journal | None:
    """The device's journal, if its backend has the method ``journal(device)``."""
    find = getattr(device.runtime, "journal", None)
    return find(device) if find else None


def watched(call: Call, kernel: Kernel) -> Kernel:
    """The kernel, taking notes in its device's journal if that has one."""
    journal = of(call.device)
    return journal.watch(call, kernel) if journal and not _takes_notes(kernel) else kernel


def gets_report(call: Call, kernel: Kernel) -> bool:
    """Whether each launch of this kernel has a report, for an index that is out of range."""
    return kernel.reports or (call.op.name in TAKE_INDICES and not kernel.library)


def reporting(launch: Callable[..., object]) -> Callable[..., None]:
    """A launch, of a kernel that `gets_report`, whose last operand is the handle of its report."""

    def run(*handles: Handle) -> None:
        launch(*handles, thread.report.handle)

    return run


def _with_specs(call: Call, arrays: tuple[Spec, ...], output: Spec) -> Call:
    """A call's like with other arrays, and the same scalars."""
    given = iter(arrays)
    inputs = tuple([spec if spec.scalar else next(given) for spec in call.inputs])
    return Call(call.op, call.device, inputs, (output,))


def _takes_notes(kernel: Kernel) -> bool:
    return hasattr(kernel.run, "unwatched")


def _with_report(report: Report, run: Callable[..., object], *handles: Handle) -> None:
    thread.report = report
    run(*handles)


def _expanded(notes: list[Note]) -> Iterator[Note]:
    for note in notes:
        yield from note[0].notes if isinstance(note[0], _Recording) else (note,)


# Written out for each list of operands, as a loop over them would add a tenth to a launch.
_BINDER = """
def bind(journal, call, plain_run, plain_make):
    notes, spoiled, blank, idle = journal.notes, journal.spoiled, journal._blank, journal._idle

    def run({operands}):
        {start}
        plain_run({operands})
        {note}

    def make({inputs}):
        {start}
        made = {outputs} = plain_make({inputs})
        {note}
        return made

    return run, make
"""
_START = "thread.report = report = journal._take_report()"
_NOTE = """if notes or spoiled:
            notes.append((call, None, {addresses}))
            if len(notes) > MOST_NOTES:
                journal._settle()"""
_NOTE_WITH_REPORT = """if notes or spoiled or not idle() or report.words[1]:
            report.inbox = thread.inbox
            notes.append((call, report, {addresses}))
            if len(notes) > MOST_NOTES:
                journal._settle()
        else:
            blank.append(report)"""


@lru_cache(maxsize=256)
def _binder(
    attribute: str, arrays: tuple[bool, ...], outputs: int, scratch: int, reports: bool
) -> Callable[..., Any]:
    """What binds a kernel's ``run`` and ``make``. ``arrays`` says which inputs are no scalars."""
    names = [f"a{k}" for k in range(len(arrays) + outputs + scratch)]
    given, made = names[: len(arrays)], names[len(arrays) : len(arrays) + outputs]
    noted = [name for name, array in zip(given, arrays, strict=True) if array] + made
    source = _BINDER.format(
        operands=", ".join(names),
        inputs=", ".join(given),
        outputs=", ".join(made) or "_",
        start=_START if reports else "",
        note=(_NOTE_WITH_REPORT if reports else _NOTE).format(
            addresses=", ".join(f"{name}.{attribute}" for name in noted)
        ),
    )
    scope: dict[str, Any] = {"thread": thread, "MOST_NOTES": MOST_NOTES, "__name__": __name__}
    exec(source, scope)
    return scope["bind"]
