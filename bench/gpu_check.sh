#!/bin/bash
# Builds, tests, sanitizes, times and profiles the GPU backends, offline, within 8 minutes.
#
#   bench/gpu_check.sh fetch 3.12    beforehand, online: wheels for that Python, into build/wheels
#   bench/gpu_check.sh [STAGE...]    build, quick, check, profile, time, runtimes; by default all
#
# It needs nvcc, CMake, Ninja, pytest, PyTorch, onnxscript and onnxruntime, and installs nothing
# outside this tree. Results go to $OUT (build/gpu-check). A job that fails does not stop the rest.
# The build is cached in build/gpu, so a later call can omit that stage or rebuild incrementally.
set -u
cd "$(dirname "$0")/.." || exit
PYTHON=${PYTHON:-python3}
OUT=${OUT:-build/gpu-check}
WORK_DIRECTORY=$PWD/build/gpu
DEADLINE=465 # seconds

if [ "${1:-}" = fetch ]; then
  exec "$PYTHON" -m pip download --no-deps --only-binary=:all: --dest build/wheels \
    --python-version "${2:?give the Python version of the machine with the GPU}" \
    --platform "manylinux_2_28_${3:-x86_64}" --platform "manylinux2014_${3:-x86_64}" \
    msgspec h5netcdf nlohmann-json pybind11 cmeel-eigen
fi

export PYTHONPATH=$WORK_DIRECTORY/site:$PWD/python:$PWD/export:$PWD${PYTHONPATH:+:$PYTHONPATH}
export PYTHONUNBUFFERED=1 OMP_NUM_THREADS=2 TORCHINDUCTOR_CACHE_DIR=$WORK_DIRECTORY/inductor
GPU_BENCH=("$PYTHON" -m bench.speed.gpu)
PYTEST=("$PYTHON" -m pytest -q -p no:cacheprovider --tb=short)

get_last_log_line() { grep . "$WORK_DIRECTORY/logs/$1.log" | tail -n 1 | cut -c 1-120; }

# run_job NAME TIMEOUT COMMAND...: logs the output of COMMAND, and adds its status to the summary.
run_job() {
  local name=$1 timeout=$2 start=$SECONDS status=ok
  shift 2
  ((timeout > DEADLINE - start)) && timeout=$((DEADLINE - start))
  if ((timeout <= 0)); then
    status="FAILED (deadline passed)"
  elif ! command -v "$1" >/dev/null; then
    status="FAILED (no $1)"
  else
    timeout --kill-after 3 "$timeout" "$@" >"$WORK_DIRECTORY/logs/$name.log" 2>&1
    case $? in
      0) [[ $name == test-* ]] && status="ok: $(get_last_log_line "$name")" ;; # the counts
      124 | 137) status="FAILED (timeout)" ;;
      *) status="FAILED: $(get_last_log_line "$name")" ;;
    esac
  fi
  printf '%-24s %4d s  %s\n' "$name" $((SECONDS - start)) "$status" | tee -a "$OUT/summary.txt"
}

run_stage_build() {
  if compgen -G 'build/wheels/*.whl' >/dev/null; then
    run_job wheels 30 "$PYTHON" -m pip install --no-index --no-deps --no-compile --upgrade \
      --target "$WORK_DIRECTORY/site" build/wheels/*.whl
  fi
  run_job configure 40 cmake -S . -B "$WORK_DIRECTORY/native" -G Ninja \
    -DLDPS_PYTHON=ON -DCMAKE_CUDA_FLAGS=-Xptxas=-v \
    -DPython_EXECUTABLE="$("$PYTHON" -c 'import sys; print(sys.executable)')" \
    -DCMAKE_PREFIX_PATH="$("$PYTHON" -c 'import sys; print(*filter(None, sys.path), sep=";")')"
  run_job compile 150 cmake --build "$WORK_DIRECTORY/native"
  run_job install 10 cmake --install "$WORK_DIRECTORY/native" --prefix python
}

# The most important results first: parity with the CPU, latency, throughput and host time.
run_stage_quick() {
  run_job inversions 90 "$PYTHON" -m bench.speed.gpu_inversions --verbose
  cat "$WORK_DIRECTORY/logs/inversions.log"
}

# Nothing here is timed, so the jobs run concurrently. They also fill the torch.compile cache.
run_stage_check() {
  # Without a GPU the tests below would be skipped, and the stage would pass.
  run_job device 30 "$PYTHON" \
    -c 'from ldps_engine import Engine; print(Engine("darcy-gaussian", "cuda"))'
  run_job export 100 "$PYTHON" \
    -c 'from bench.speed.workloads import WORKLOADS; WORKLOADS["paper"]()'
  for suite in kernels operators engine noise; do
    run_job "test-$suite" 150 "${PYTEST[@]}" "tests/cuda/test_cuda_$suite.py" &
  done
  run_job test-models 150 "${PYTEST[@]}" tests/backends/test_shipped_models_on_gpu.py &
  run_job test-runtimes 150 "${PYTEST[@]}" tests/backends -k 'OnAGpu and not paper_size' &
  for tool in memcheck racecheck synccheck initcheck; do
    run_job "$tool" 150 compute-sanitizer --tool $tool --error-exitcode 1 --print-limit 20 \
      "${PYTEST[@]}" tests/cuda/test_cuda_{kernels,engine}.py \
      -k 'fp16 and (tiles or left or long or samplers or throughput) or normalization' &
  done
  if "$PYTHON" -c 'import torch; exit(not torch.cuda.is_available())'; then
    for workload in shipped paper; do
      for batch in 1 32 256; do
        run_job "warm-$workload-$batch" 150 "${GPU_BENCH[@]}" benchmark --family compiled \
          --workloads $workload --batches $batch &
      done
    done
  fi
  wait
}

run_stage_time() {
  run_job benchmark-native 60 "${GPU_BENCH[@]}" benchmark --family native
  run_job benchmark-graphs 50 "${GPU_BENCH[@]}" benchmark --family graphs
  run_job benchmark-eager 40 "${GPU_BENCH[@]}" benchmark --family eager
  run_job benchmark-compiled 80 "${GPU_BENCH[@]}" benchmark --family compiled
}

run_stage_profile() {
  run_job profile 30 "${GPU_BENCH[@]}" profile
  run_job ncu 50 ncu --csv --clock-control none --cache-control none --log-file "$OUT/ncu.csv" \
    --metrics gpu__time_duration.sum "${GPU_BENCH[@]}" step --workloads paper --batches 1 32
}

run_stage_runtimes() {
  # TensorRT builds its engines first, which may take the rest of the time. They are cached, so
  # this stage can be rerun separately.
  XDG_CACHE_HOME=$WORK_DIRECTORY/cache \
    run_job benchmark-runtimes $DEADLINE "${GPU_BENCH[@]}" benchmark --family runtimes
}

# The engine's profile precedes the baselines' timings, which may run until the deadline.
STAGES=${*:-build quick check profile time runtimes}
for stage in $STAGES; do
  declare -F "run_stage_$stage" >/dev/null || { echo "unknown stage: $stage" >&2; exit 2; }
done
rm -rf "$WORK_DIRECTORY/logs"
mkdir -p "$WORK_DIRECTORY/logs" "$OUT"
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1 | tee "$OUT/summary.txt"
for stage in $STAGES; do "run_stage_$stage"; done

shopt -s nullglob
tail -v -n +1 /dev/null "$WORK_DIRECTORY"/logs/*.log >"$OUT/logs.txt"
cat /dev/null "$WORK_DIRECTORY"/logs/profile*.log >"$OUT/profile.txt"
{
  cat /dev/null "$WORK_DIRECTORY"/logs/benchmark-*.log | "${GPU_BENCH[@]}" table
  cat /dev/null "$WORK_DIRECTORY"/logs/inversions*.log | grep samples=
} | tee "$OUT/timings.md"
! grep -q FAILED "$OUT/summary.txt"
