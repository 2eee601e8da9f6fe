"""CUDA C++ without headers, so that NVRTC alone can compile it."""

from crosswire.lang.dialects.dialect import C_TYPES, WIDE_WORDS, WORDS, Dialect, for_each
from crosswire.lang.dialects.ptx import assembly, with_newer_instructions

_ORDERING = {"atomic_min": "atomicMin({0}, {1})", "atomic_max": "atomicMax({0}, {1})"}
_BITWISE = {
    "atomic_add": "atomicAdd({0}, {1})",
    "atomic_or": "atomicOr({0}, {1})",
    "atomic_exchange": "atomicExch({0}, {1})",
    "atomic_compare_exchange": "atomicCAS({0}, {1}, {2})",
}
# In 64 bits, these exist only without a sign.
_WIDE_BITWISE = {
    op: "({type})" + text.replace("{0}", "(unsigned long long*){0}")
    for op, text in _BITWISE.items()
}

_CUDA = Dialect(
    name="CUDA C++",
    types=C_TYPES
    | {"int8": "signed char", "int64": "long long", "uint64": "unsigned long long"}
    | {"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned"},
    operations={
        **for_each(WORDS, _ORDERING | _BITWISE),
        **for_each(WIDE_WORDS, _ORDERING | _WIDE_BITWISE),
        "atomic_add.float32": "atomicAdd({0}, {1})",
        "atomic_load.int64": "*(volatile {type}*){0}",
        "atomic_store.int64": "*(volatile {type}*){0} = {1}",
        "local_id": "(int)threadIdx.x",
        "group_id": "({type})blockIdx.{axis}",
        "group_count": "({type})gridDim.{axis}",
        "barrier": "__syncthreads()",
        "sub_group_barrier": "__syncwarp()",
        "fence": "__threadfence()",
        "keep_apart": 'asm volatile("")',
        "shuffle": "__shfl_sync(0xffffffffu, {0}, {1})",
        "shuffle_xor": "__shfl_xor_sync(0xffffffffu, {0}, {1})",
        "shuffle_up": "__shfl_up_sync(0xffffffffu, {0}, {1})",
        "ballot": "__ballot_sync(0xffffffffu, {0})",
        "bitcast": "bit_cast<{type}>({0})",
        "from_float16": "from_float16({0})",
        "to_float16": "to_float16({0})",
        "multiply_high.uint32": "__umulhi({0}, {1})",
        "multiply_high.uint64": "__umul64hi({0}, {1})",
        "count_ones.uint32": "__popc({0})",
        "count_ones.uint64": "__popcll({0})",
        "leading_zeros.uint32": "__clz({0})",
        "leading_zeros.uint64": "__clzll({0})",
        "approximate_divide.float32": "__fdividef({0}, {1})",
    },
    kernel='extern "C" __global__ void __launch_bounds__({size}, {resident}) {name}',
    spaces=dict.fromkeys(["global", "shared", "private"], ""),
    shared="__shared__ __align__(16) {type} {name}[{length}];",
    vector="{dtype}x{count}",
    new_vector="{vector}{{{{{items}}}}}",
    component="{0}.at[{1}]",
    long_suffix="ll",
    sub_group=32,
    preamble={
        "FUNCTION": "#define FUNCTION static __device__ __forceinline__",
        "INFINITY": "#define INFINITY __int_as_float(0x7f800000)",
        "NAN": "#define NAN __int_as_float(0x7fc00000)",
        "SHARED_ADDRESS": "#define SHARED_ADDRESS(p) (unsigned)__cvta_generic_to_shared(p)",
        "bit_cast": "template <class T, class U> FUNCTION T bit_cast(U u) "
        "{ T t; memcpy(&t, &u, sizeof t); return t; }",
        **assembly("from_float16", "cvt.f32.f16 %0, %1;", "fh"),
        **assembly("to_float16", "cvt.rn.f16.f32 %0, %1;", "hf"),
    },
    vector_declaration="struct alignas({nbytes}) {vector} {{ {type} at[{count}]; }};",
    most_static_shared=48 << 10,
    dynamic_shared="extern __shared__ __align__(16) unsigned char {name}[];",
)
# The kernel may start before the one in front of it has ended, and lets the next one do so too.
_DEPENDENT_LAUNCH = (
    'asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");'
)
_CLUSTERS = {
    "cluster_barrier": 'asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")',
    "of_peer": "of_peer({0}, {1})",
}
_OF_PEER = (
    "template <class T> FUNCTION T* of_peer(T* p, int rank) "
    '{ asm("mapa.u64 %0, %0, %1;" : "+l"(p) : "r"(rank)); return p; }'
)


def cuda(generation: int) -> Dialect:
    """For a compute capability, such as 90."""
    dialect = _CUDA.extended(
        {"atomic_add.float64": "atomicAdd({0}, {1})"} if generation >= 60 else {},
        before_memory=_DEPENDENT_LAUNCH if generation >= 90 else "",
    )
    if generation >= 90:
        cluster = "__cluster_dims__({0}, 1, 1) "
        dialect = dialect.extended(_CLUSTERS, preamble={"of_peer": _OF_PEER}, cluster=cluster)
    return with_newer_instructions(dialect, generation)
