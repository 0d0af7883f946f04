#include "backends/batches.h"

#include <future>

namespace ldps {
namespace {

constexpr auto kReportInterval = std::chrono::milliseconds(50);
constexpr double kUnitsPerSample = 1 << 20;  // fixed-point scale of `completed_units_`
struct Stopped {};  // thrown to unwind a stream after a failure or cancellation

}  // namespace

BatchRunner::BatchRunner(Backend& backend, BatchSchedule schedule, ProgressCallback progress,
                         BatchWorkerFactory make_worker)
    : backend_(backend),
      schedule_(schedule),
      progress_(std::move(progress)),
      make_worker_(std::move(make_worker)),
      streams_(schedule.stream_count) {}

void BatchRunner::report_progress() {
  if (!progress_ || is_stopped_ || Clock::now() < next_report_time_) return;
  progress_(std::min(1.0, double(completed_units_) / kUnitsPerSample / double(sample_count_)));
  next_report_time_ = Clock::now() + kReportInterval;
}

void BatchRunner::run_stream(int index) {
  auto& [advance, stream, worker] = streams_[index];
  if (!worker) {
    advance = [this, index](double completed_samples) {
      completed_units_.fetch_add(Index(completed_samples * kUnitsPerSample),
                                 std::memory_order_relaxed);
      if (index == 0) report_progress();
      if (is_stopped_) throw Stopped{};
    };
    stream = backend_.open_stream(schedule_);
    worker = make_worker_(*stream, schedule_.batch, advance);
  }
  for (Index first; (first = next_sample_.fetch_add(schedule_.batch)) < sample_count_;) {
    advance(0);
    worker(first, std::min<Index>(schedule_.batch, sample_count_ - first));
  }
}

void BatchRunner::run(Index sample_count) {
  sample_count_ = sample_count;
  next_sample_ = completed_units_ = 0;
  std::exception_ptr failure;  // the first failure; read only after the threads have ended
  const auto run_and_record_failure = [&](const auto& work) {
    try {
      work();
    } catch (...) {
      if (!is_stopped_.exchange(true)) failure = std::current_exception();
    }
  };

  std::vector<std::future<void>> other_streams;
  run_and_record_failure([&] {
    for (int i = 1; i < schedule_.stream_count && i * schedule_.batch < sample_count; ++i) {
      other_streams.push_back(std::async(
          std::launch::async, [&, i] { run_and_record_failure([&] { run_stream(i); }); }));
    }
    run_stream(0);
  });
  for (auto& other_stream : other_streams) {
    while (other_stream.wait_for(kReportInterval) != std::future_status::ready)
      run_and_record_failure([&] { report_progress(); });
  }
  if (failure) std::rethrow_exception(failure);
  if (progress_) progress_(1);
}

void run_batches(Backend& backend, Index sample_count, const ProgressCallback& progress,
                 const BatchWorkerFactory& make_worker) {
  if (sample_count == 0) return;
  BatchRunner(backend, backend.schedule_batches(sample_count), progress, make_worker)
      .run(sample_count);
}

}  // namespace ldps
