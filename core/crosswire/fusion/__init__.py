"""Loop programs, and the compiler that turns them into kernels for any processor.

A loop program says what to store at each point of some axes. It may load through any index, choose
among pieces, and reduce or scan along further axes, to any depth. ``jit`` makes one of several ops
where that saves a trip through memory.

| Module | Job |
|---|---|
| `terms`, `indices`, `reductions` | the expressions of a program, and their algebra |
| `programs` | a whole program, and the ways to unroll it and to cut it into parts |
| `steps` | a straight-line program as terms |
| `costs`, `timing`, `schedules` | a program's work, the time of a schedule, and the quickest one |
| `launches` | the launches that run a call of one or more programs |
| `writing`, `arguments`, `states` | a launch as a kernel in the kernel language |
"""
