// How tokens lie for tiles.cu: in slabs of TOKENS tokens by 64 bfloat16, two for each step of 128
// columns, with the 16-byte pieces of a token permuted as the tensor cores expect. Each 16 places
// hold one quad of each of the step's four blocks: its first pairs, then its second pairs.

#define HALF "bf16"

#include "quant/quant.cuh"
#include "common/tensor_cores.cuh"

constexpr int STEPS = (COLS + 127) / 128;
typedef Pack<u32, 4> Slab[TOKENS][8];
