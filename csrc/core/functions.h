// The element-wise functions of a plan: the compiler's `ir.Function`, plus `fma` and `copy`.
#pragma once

// Marks code that runs on the host and in CUDA kernels.
#if defined(__CUDACC__)
#define LDPS_SHARED __host__ __device__
#else
#define LDPS_SHARED
#endif

// X(name, number of arguments)
// clang-format off
#define LDPS_FUNCTIONS(X)                                                                      \
  X(copy, 1) X(add, 2) X(sub, 2) X(mul, 2) X(div, 2) X(fma, 3) X(max, 2) X(min, 2)             \
  X(gt, 2) X(ge, 2) X(eq, 2) X(where, 3) X(neg, 1) X(abs, 1) X(floor, 1) X(sqrt, 1)            \
  X(exp, 1) X(log, 1) X(sin, 1) X(cos, 1) X(erf, 1) X(tanh, 1) X(sigmoid, 1) X(softplus, 1)    \
  X(silu, 1) X(dsilu, 1) X(gelu, 1) X(dgelu, 1) X(expm1, 1) X(log1p, 1) X(sinh, 1) X(cosh, 1)  \
  X(pow, 2)
// clang-format on

namespace ldps {

enum class Function {
#define LDPS_NAME(name, arguments) name,
  LDPS_FUNCTIONS(LDPS_NAME)
#undef LDPS_NAME
};

}  // namespace ldps
