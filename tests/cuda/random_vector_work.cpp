// Random sequences of a stream's vector operations, on views that overlap at different row offsets.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <random>

#include "backends/sparse_operator.h"
#include "inference/runtime.h"

using namespace ldps;

namespace {

// Runs `operation_count` random operations on views of `batch` rows and `column_count` columns, and
// returns the buffer that they wrote. If `is_row_aligned`, sample i stays in row i.
std::vector<float> run_random_operations(const Runtime& runtime, unsigned seed, int batch,
                                         int column_count, int operation_count,
                                         bool is_row_aligned) {
  std::mt19937 generator(seed);
  const auto draw_below = [&](Index limit) { return Index(generator() % limit); };
  const auto stream = runtime.backend().open_stream({1, batch});
  constexpr int kViewCount = 4, kMatrixRows = 19;
  const Tensor buffer = stream->allocate_tensor(batch + 2, kViewCount * column_count),
               matrix = stream->allocate_tensor(kMatrixRows, column_count);
  stream->fill_normal(buffer, seed, 1ull << 40, 3);
  stream->fill_normal(matrix, seed, 0, 4);
  stream->apply(Function::mul, matrix, matrix, 1 / std::sqrt(column_count));
  CsrMatrix sparse_matrix;
  for (int row = 0; row < kMatrixRows; ++row) {
    for (int entry = 0; entry < row % 6; ++entry)
      sparse_matrix.add_entry(draw_below(column_count), 0.1f * entry);
    sparse_matrix.finish_row();
  }
  const SparseOperator sparse_operator(*stream, sparse_matrix, 0, column_count);

  for (int i = 0; i < operation_count; ++i) {
    const auto draw_view = [&](Index view_index) {
      const Tensor rows = buffer.slice(is_row_aligned ? 0 : draw_below(3),
                                       is_row_aligned || draw_below(5) ? batch : 1);
      return rows.columns(view_index % kViewCount * column_count, column_count);
    };
    const Index first_view = draw_below(kViewCount);
    const Tensor out = draw_view(first_view), x = draw_view(first_view + 1),
                 y = draw_view(first_view + 2);
    const Tensor scalar = draw_view(first_view + 3).columns(draw_below(column_count), 1);
    switch (draw_below(8)) {
      case 0:
        stream->apply(Function::fma, out, x, scalar, out);
        break;
      case 1:
        stream->axpby(out, scalar, x, -0.5, y);
        break;
      case 2:
        stream->gemm_nt(out.columns(1, kMatrixRows), x, matrix);
        break;
      case 3:
        stream->gemm_nn(out, x.columns(2, kMatrixRows), matrix);
        break;
      case 4:
        stream->dot(out.columns(draw_below(column_count), 1), x,
                    matrix.slice(draw_below(kMatrixRows), 1));
        break;
      case 5:
        sparse_operator.add_product(out.columns(0, kMatrixRows), x);
        break;
      case 6:
        sparse_operator.add_transposed_product(out, x.columns(0, kMatrixRows));
        break;
      default:
        stream->fill_normal(out, seed, 7, i);
    }
    stream->apply(Function::tanh, out, out);  // so that rounding errors do not grow
  }
  std::vector<float> result(buffer.rows * buffer.cols);
  stream->download(result.data(), buffer);
  return result;
}

}  // namespace

PYBIND11_MODULE(random_vector_work, extension) { extension.def("run", run_random_operations); }
