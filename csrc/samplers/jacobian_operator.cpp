#include "samplers/jacobian_operator.h"

namespace ldps {
namespace {

using enum Function;

constexpr Index kMaxBatchSize = 64;
// The step of a finite difference, relative to the prior. It is large enough for 16-bit networks.
constexpr double kDifferenceStep = 0.03;

BatchSchedule schedule_products(const Backend& backend) {
  BatchSchedule schedule = backend.schedule_batches(kMaxBatchSize);
  if (schedule.is_sequential) schedule.batch = 1;  // each row of a batch needs a forward pass
  return schedule;
}

}  // namespace

// The methods take `count` rows on the host, and return a tensor whose leading rows are the result.
struct JacobianOperator::StreamState {
  StreamState(Stream& stream, const Plan& plan, int batch,
              const ObservationModel& observation_model, const GaussianFit& prior,
              std::span<const float> host_point)
      : stream(stream),
        forward_map(stream, plan, batch, observation_model),
        coordinates(stream, prior, batch),
        point(stream.upload_constant(host_point)),
        prior_std(stream.upload_constant(prior.variance)),
        x(coordinates.allocate()),
        latent(stream.allocate_tensor(batch, prior.latent)),
        readings(stream.allocate_tensor(batch, observation_model.rows())) {
    stream.apply(sqrt, prior_std, prior_std);
  }

  void evaluate_at_point() {
    if (is_at_point) return;
    stream.apply(copy, x, point);
    residual = &forward_map.residual(coordinates.to_latent(x));
    is_at_point = true;
  }

  const Tensor& multiply(const float* directions, Index count) {
    if (forward_map.has_jvp()) {
      evaluate_at_point();
    } else if (!point_residual.rows) {
      evaluate_at_point();
      point_residual = stream.allocate_tensor(readings.rows, readings.cols);
      stream.apply(copy, point_residual, *residual);
    }
    stream.upload(x.slice(0, count), directions);
    stream.apply(mul, x, x, prior_std);
    if (forward_map.has_jvp()) {
      forward_map.compute_jvp(coordinates.to_direction(x), readings);
      return readings;
    }
    stream.apply(fma, x, x, kDifferenceStep, point);
    stream.apply(sub, readings, forward_map.residual(coordinates.to_latent(x)), point_residual);
    stream.apply(mul, readings, readings, 1 / kDifferenceStep);
    stream.apply(copy, x, 0);  // the rows beyond `count` must not drift
    is_at_point = false;
    return readings;
  }

  const Tensor& multiply_transposed(const float* cotangents, Index count) {
    evaluate_at_point();
    stream.upload(readings.slice(0, count), cotangents);
    forward_map.compute_vjp(readings, latent);
    coordinates.from_direction(x, latent);
    stream.apply(mul, x, x, prior_std);
    return x;
  }

  Stream& stream;
  ForwardMap forward_map;
  const Coordinates coordinates;
  const Tensor point, prior_std, x, latent, readings;
  const Tensor* residual = nullptr;
  Tensor point_residual;  // for finite differences
  bool is_at_point = false;
};

JacobianOperator::JacobianOperator(Backend& backend, const Plan& plan,
                                   const ObservationModel& observation_model,
                                   const GaussianFit& prior, std::span<const float> point,
                                   const ProgressCallback& check_cancellation)
    : prior(prior),
      row_count(observation_model.rows()),
      runner_(backend, schedule_products(backend), check_cancellation,
              [&, point](Stream& stream, int batch, const ProgressCounter&) {
                return [this, state = std::make_shared<StreamState>(
                                  stream, plan, batch, observation_model, prior, point)](
                           Index first, Index count) { task_(*state, first, count); };
              }) {}

void JacobianOperator::run_task(Index count, Task task) {
  task_ = std::move(task);
  runner_.run(count);
}

bool JacobianOperator::has_jvp() {
  bool result = false;
  run_task(1, [&](StreamState& state, Index, Index) { result = state.forward_map.has_jvp(); });
  return result;
}

Matrix JacobianOperator::compute_products(const Matrix& inputs, Index output_size,
                                          const Tensor& (StreamState::*compute)(const float*,
                                                                                Index)) {
  Matrix products(inputs.rows, output_size);
  run_task(inputs.rows, [&](StreamState& state, Index first, Index count) {
    state.stream.download(products[first], (state.*compute)(inputs[first], count).slice(0, count));
  });
  gradient_count += 0.5 * double(inputs.rows);
  if (!std::isfinite(float(sum_squares(products.values)))) throw NonFiniteProduct{};
  return products;
}

Matrix JacobianOperator::multiply(const Matrix& directions) {
  return compute_products(directions, row_count, &StreamState::multiply);
}

Matrix JacobianOperator::multiply_transposed(const Matrix& cotangents) {
  return compute_products(cotangents, prior.size, &StreamState::multiply_transposed);
}

Matrix JacobianOperator::draw_directions(Index direction_count) {
  Matrix directions(direction_count, prior.size);
  run_task(direction_count, [&](StreamState& state, Index first, Index count) {
    state.coordinates.fill_normal(state.x, 0, draw_count_ + first, 0);
    state.stream.download(directions[first], state.x.slice(0, count));
  });
  draw_count_ += direction_count;
  return directions;
}

}  // namespace ldps
