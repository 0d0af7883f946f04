// Distributes samples over a backend's streams, with progress and cancellation.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "backends/backend.h"

namespace ldps {

// Receives the completed fraction of the work, on the calling thread: at the start, about twenty
// times a second, and at the end. It cancels the run by throwing.
using ProgressCallback = std::function<void(double)>;

// Adds completed work, measured in samples. Throws once the run has failed or been cancelled.
using ProgressCounter = std::function<void(double)>;

// Processes samples [first, first + count). `count` is below the batch size only in the last batch.
using BatchWorker = std::function<void(Index first, Index count)>;
// Called once per stream, on the thread that runs the stream.
using BatchWorkerFactory = std::function<BatchWorker(Stream&, int batch, const ProgressCounter&)>;

// Keeps its streams and their workers between runs. The calling thread runs the first stream.
class BatchRunner {
 public:
  BatchRunner(Backend& backend, BatchSchedule schedule, ProgressCallback progress,
              BatchWorkerFactory make_worker);
  void run(Index sample_count);

 private:
  using Clock = std::chrono::steady_clock;
  struct StreamState {
    ProgressCounter advance;
    std::unique_ptr<Stream> stream;
    BatchWorker worker;
  };

  void run_stream(int index);
  void report_progress();

  Backend& backend_;
  const BatchSchedule schedule_;
  const ProgressCallback progress_;
  const BatchWorkerFactory make_worker_;
  std::vector<StreamState> streams_;
  Index sample_count_ = 0;
  std::atomic<Index> next_sample_{0}, completed_units_{0};
  std::atomic<bool> is_stopped_{false};
  Clock::time_point next_report_time_{};
};

// Processes `sample_count` samples once, on the backend's schedule for that count.
void run_batches(Backend& backend, Index sample_count, const ProgressCallback& progress,
                 const BatchWorkerFactory& make_worker);

}  // namespace ldps
