"""What the kernels of several families are built from: Python objects that write LLVM.

| Modules | Job |
|---|---|
| `values`, `pointers`, `code` | numbers and vectors; loads and stores; branches, loops and calls |
| `frame`, `written` | a kernel's arguments and items; a whole stage from a function of one item |
| `loops` | nested loops over strided operands |
| `operations`, `accumulators` | the elementwise steps of a program, and its reductions |
| `scaled` | floats with an exponent of their own, for products |
| `exponential`, `trigonometric`, `error_function` | those functions, written out |
| `ufuncs` | NumPy's loops for the other functions |
"""
