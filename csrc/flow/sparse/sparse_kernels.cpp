// The numeric kernels of the sparse solver, compiled once per instruction set. Like those of
// backends/cpu/kernels.cpp, they must not instantiate library templates.
#include "flow/sparse/kernels/factorize.h"
#include "flow/sparse/kernels/substitute.h"

namespace ldps::flow::LDPS_ISA {

extern const SparseKernels kSparseKernels[2];
const SparseKernels kSparseKernels[2] = {
    {sparse::factorize<sparse::Floats>, sparse::substitute<sparse::Floats>},
    {sparse::factorize<sparse::Doubles>, sparse::substitute<sparse::Doubles>}};

}  // namespace ldps::flow::LDPS_ISA
