"""The loop level of the kernel language, in which users write `crosswire.kernel` functions.

| Module | Job |
|---|---|
| `captures`, `stand_ins` | a snapshot of a function's arguments, and of all that it reads besides |
| `trace`, `arrays`, `parallel` | trace the function to the IR, with one type for each local |
| `raising` | gives a bad index, `raise` and `assert` an exception that shows the line |
| `conflicts` | refuses iterations that visibly touch what others write |
| `ranges`, `specialize` | find the range of each integer for a call's sizes, and use that |
| `phases`, `running`, `inlining` | cut the kernel at its parallel loops, and launch the pieces |
| `interpreter`, `evaluation` | run the function as Python, on the reference device |

A traced kernel has three ops of its own. ``index(i, length)`` counts a negative index from the end,
and raises `IndexError` for one out of range. ``floor_divide`` and ``remainder`` are Python's, for
integers, and give 0 for a divisor of 0. `specialize` replaces all three. What is left of the first
is ``fail(i, word)``, which raises the error, and after which nothing more of its iteration runs.
The ``count`` of an ``index`` is the number of its site in `failures`, which ``word`` includes.
"""
