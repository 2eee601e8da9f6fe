// One of CuPy's complex functions over a dense array, launched without the cost of its ufuncs.
// COMPUTE sets y from x.

#include <cupy/complex.cuh>

typedef complex<REAL> T;

extern "C" __global__ void dense(const T* in, T* out, const long long size) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const T x = in[i];
    T& y = out[i];
    COMPUTE;
}
