#include "backends/noise_model.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "backends/sparse_operator.h"

namespace ldps {
namespace {

// A sum over a block's rows is split into chunks of this many, which bounds its rounding error and
// lets a GPU compute it in parallel.
constexpr Index kChunkSize = 256;
// Subtracting all but a fraction g of a component multiplies its relative rounding error by 1 / g.
// Below this gain, T is applied as two passes of its square root, which multiply it by 1 / √g.
constexpr double kMinSinglePassGain = 0.01;

std::vector<float> scale_weights(std::vector<float> weights, float scale) {
  for (float& weight : weights) weight *= scale;
  return weights;
}

class DiagonalNoiseModel : public NoiseModel {
 public:
  DiagonalNoiseModel(Stream& stream, std::span<const float> weights)
      : stream_(stream), weights_(stream.upload_constant(weights)) {}

  void whiten(const Tensor& out, const Tensor& residual) const override {
    stream_.apply(Function::mul, out, residual, weights_);
  }
  void whiten_transposed(const Tensor& out, const Tensor& cotangent) const override {
    whiten(out, cotangent);
  }

 private:
  Stream& stream_;
  const Tensor weights_;
};

// T = (I + V C Vᵀ)^pass_count. V has a column for each chunk of each block's vector, and C sums the
// chunks of a vector and scales the sum.
struct LowRankMatrices {
  explicit LowRankMatrices(const Whitening& whitening) {
    for (const Whitening::Block& block : whitening.get_blocks()) {
      for (const double gain : block.gains) pass_count = gain < kMinSinglePassGain ? 2 : pass_count;
    }
    for (const Whitening::Block& block : whitening.get_blocks()) {
      for (size_t k = 0; k < block.gains.size(); ++k) {
        add_vector(block.rows, &block.vectors[k * block.rows.size()],
                   std::pow(block.gains[k], 1.0 / pass_count));
      }
    }
  }

  void add_vector(std::span<const Index> rows, const double* values, double gain) {
    const Index size = Index(rows.size()), first_chunk = vectors.get_row_count(),
                chunk_count = (size + kChunkSize - 1) / kChunkSize;
    for (Index chunk = 0; chunk < chunk_count; ++chunk) {
      for (Index i = chunk * kChunkSize; i < std::min(size, (chunk + 1) * kChunkSize); ++i)
        vectors.add_entry(rows[i], float(values[i]));
      vectors.finish_row();
      for (Index j = 0; j < chunk_count; ++j) coupling.add_entry(first_chunk + j, float(gain - 1));
      coupling.finish_row();
    }
  }

  CsrMatrix vectors, coupling;  // Vᵀ and C
  int pass_count = 1;
};

// A diagonal covariance plus a low-rank term for each group of rows.
class LowRankNoiseModel : public NoiseModel {
 public:
  LowRankNoiseModel(Stream& stream, int batch_size, std::span<const float> weights,
                    const LowRankMatrices& matrices)
      : stream_(stream),
        diagonal_(stream, weights),
        vectors_(stream, matrices.vectors, 0, Index(weights.size())),
        coupling_(stream, matrices.coupling, 0, matrices.coupling.get_row_count()),
        projections_(stream.allocate_tensor(batch_size, matrices.coupling.get_row_count())),
        coefficients_(stream.allocate_tensor(batch_size, projections_.cols)),
        pass_count_(matrices.pass_count) {}

  void whiten(const Tensor& out, const Tensor& residual) const override {
    diagonal_.whiten(out, residual);
    decorrelate(out);
  }
  void whiten_transposed(const Tensor& out, const Tensor& cotangent) const override {
    stream_.apply(Function::copy, out, cotangent);
    decorrelate(out);
    diagonal_.whiten(out, out);
  }

 private:
  // x ← T x
  void decorrelate(const Tensor& x) const {
    for (int pass = 0; pass < pass_count_; ++pass) {
      stream_.apply(Function::copy, projections_, 0);
      stream_.apply(Function::copy, coefficients_, 0);
      vectors_.add_product(projections_, x);
      coupling_.add_product(coefficients_, projections_);
      vectors_.add_transposed_product(x, coefficients_);
    }
  }

  Stream& stream_;
  const DiagonalNoiseModel diagonal_;
  const SparseOperator vectors_, coupling_;
  const Tensor projections_, coefficients_;
  const int pass_count_;
};

// A full covariance. `transpose` holds Tᵀ.
class DenseNoiseModel : public NoiseModel {
 public:
  DenseNoiseModel(Stream& stream, int batch_size, std::span<const float> weights, Tensor transpose)
      : stream_(stream),
        diagonal_(stream, weights),
        transpose_(std::move(transpose)),
        scratch_(stream.allocate_tensor(batch_size, Index(weights.size()))) {}

  void whiten(const Tensor& out, const Tensor& residual) const override {
    diagonal_.whiten(scratch_, residual);
    stream_.gemm_nn(out, scratch_, transpose_);
  }
  void whiten_transposed(const Tensor& out, const Tensor& cotangent) const override {
    stream_.gemm_nt(scratch_, cotangent, transpose_);
    diagonal_.whiten(out, scratch_);
  }

 private:
  Stream& stream_;
  const DiagonalNoiseModel diagonal_;
  const Tensor transpose_, scratch_;
};

// Applies F = I + P C Pᵀ after the `local` model.
class FieldNoiseModel : public NoiseModel {
 public:
  FieldNoiseModel(Stream& stream, int batch_size, std::unique_ptr<NoiseModel> local,
                  const Whitening& whitening)
      : stream_(stream),
        local_(std::move(local)),
        size_(whitening.get_covariance().field->size),
        basis_(stream, whitening.get_field_basis(), 0, size_),
        coupling_(stream.upload_constant(std::vector<float>(whitening.get_field_coupling().begin(),
                                                            whitening.get_field_coupling().end()),
                                         size_)),
        projections_(stream.allocate_tensor(batch_size, size_)),
        coefficients_(stream.allocate_tensor(batch_size, size_)) {}

  void whiten(const Tensor& out, const Tensor& residual) const override {
    local_->whiten(out, residual);
    decorrelate(out);
  }
  void whiten_transposed(const Tensor& out, const Tensor& cotangent) const override {
    stream_.apply(Function::copy, out, cotangent);
    decorrelate(out);
    local_->whiten_transposed(out, out);
  }

 private:
  void decorrelate(const Tensor& x) const {
    stream_.apply(Function::copy, projections_, 0);
    basis_.add_transposed_product(projections_, x);
    stream_.gemm_nt(coefficients_, projections_, coupling_);
    basis_.add_product(x, coefficients_);
  }

  Stream& stream_;
  const std::unique_ptr<NoiseModel> local_;
  const Index size_;
  const SparseOperator basis_;
  const Tensor coupling_, projections_, coefficients_;
};

// The first stream uploads the matrix, and all streams read that copy.
NoiseModelFactory make_dense_noise(std::vector<float> weights,
                                   std::shared_ptr<const Whitening> whitening) {
  struct SharedMatrix {
    std::mutex mutex;
    Tensor tensor;
  };
  const auto matrix = std::make_shared<SharedMatrix>();
  return [=](Stream& stream, int batch_size, float scale) {
    const std::lock_guard lock(matrix->mutex);
    if (!matrix->tensor.rows) {
      const std::vector<double>& values = whitening->get_dense_transpose();
      matrix->tensor = stream.upload_constant(std::vector<float>(values.begin(), values.end()),
                                              Index(weights.size()));
    }
    return std::make_unique<DenseNoiseModel>(stream, batch_size, scale_weights(weights, scale),
                                             matrix->tensor);
  };
}

// Applies T · diag(weights).
NoiseModelFactory make_local_noise(std::shared_ptr<const Whitening> whitening) {
  std::vector<float> weights(whitening->get_weights().begin(), whitening->get_weights().end());
  if (!whitening->get_dense_transpose().empty())
    return make_dense_noise(std::move(weights), std::move(whitening));
  const auto matrices = std::make_shared<const LowRankMatrices>(*whitening);
  if (!matrices->vectors.get_row_count()) return make_diagonal_noise(weights);
  return [=](Stream& stream, int batch_size, float scale) {
    return std::make_unique<LowRankNoiseModel>(stream, batch_size, scale_weights(weights, scale),
                                               *matrices);
  };
}

}  // namespace

NoiseModelFactory make_diagonal_noise(std::span<const float> inverse_sigma) {
  const auto weights =
      std::make_shared<const std::vector<float>>(inverse_sigma.begin(), inverse_sigma.end());
  return [weights](Stream& stream, int, float scale) {
    return std::make_unique<DiagonalNoiseModel>(stream, scale_weights(*weights, scale));
  };
}

NoiseModelFactory make_noise(std::shared_ptr<const Whitening> whitening) {
  NoiseModelFactory local = make_local_noise(whitening);
  if (!whitening->get_covariance().field) return local;
  return [=](Stream& stream, int batch_size, float scale) {
    return std::make_unique<FieldNoiseModel>(stream, batch_size, local(stream, batch_size, scale),
                                             *whitening);
  };
}

}  // namespace ldps
