"""A plugin is handed only the quantised weights that its hook's contract describes."""

PLUGIN = """
crosswire_backend = backend("older")

@hookimpl
def crosswire_quant(call):
    print(call.op, call.params["layout"].coding.bits)
"""
PROGRAM = """
x = cw.ones((1, 256), dtype=cw.float32)
for name in "Q6_K", "Q3_K", "Q4_1", "Q8_0":
    shape = (2, 2, 256) if name == "Q8_0" else (2, 256)
    w = cw.quant.from_gguf(cw.quant.random_blocks(name, shape), name, shape)
    y = cw.quant.linear(x, w) if len(shape) == 2 else cw.quant.expert_linear(x, w, [1])
    assert cw.all(cw.isfinite(y)) and (len(shape) == 3 or cw.all(cw.isfinite(w[0])))
"""


def test_the_first_hook_sees_neither_extended_codings_nor_experts(install):
    seen = install(older=PLUGIN).output(PROGRAM, plugins="older")
    assert seen.splitlines() == ["quant_linear 6", "quant_rows 6"]
