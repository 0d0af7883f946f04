cmake_minimum_required(VERSION 3.22)
file(STRINGS python/ldps_engine/core/version.py version REGEX "^__version__")
string(REGEX REPLACE ".*\"(.*)\".*" "\\1" version "${version}")
string(REGEX MATCH "^[0-9]+\\.[0-9]+\\.[0-9]+" release "${version}")
project(ldps VERSION ${release} LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno>")
include_directories(csrc)

find_package(Threads REQUIRED)
option(LDPS_PYTHON "Build the Python extension modules" OFF)
if(SKBUILD)  # pip
  set(LDPS_PYTHON ON)
endif()
if(LDPS_PYTHON)
  find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
endif()
find_path(JSON_INCLUDE nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include REQUIRED)
find_path(EIGEN_INCLUDE Eigen/Core
  PATH_SUFFIXES eigen3 include/eigen3 cmeel.prefix/include/eigen3 REQUIRED)

add_library(ldps_core STATIC
  csrc/backends/batches.cpp
  csrc/backends/delegate/delegate.cpp
  csrc/samplers/forward_map.cpp
  csrc/backends/host_physics.cpp
  csrc/backends/noise_model.cpp
  csrc/backends/sparse_operator.cpp
  csrc/core/chain_diagnostics.cpp
  csrc/core/covariance.cpp
  csrc/core/error_features.cpp
  csrc/core/linear_algebra.cpp
  csrc/plan/manifest_parser.cpp
  csrc/plan/plan.cpp
  csrc/plan/validation.cpp
  csrc/plan/kernel_validation.cpp
  csrc/plan/plan_file.cpp
  csrc/inference/row_groups.cpp
  csrc/inference/runtime.cpp
  csrc/inference/outliers.cpp
  csrc/inference/sample_check.cpp
  csrc/inference/setup.cpp
  csrc/inference/arguments.cpp
  csrc/inference/correction.cpp
  csrc/inference/ensemble_run.cpp
  csrc/inference/error_model.cpp
  csrc/inference/error_scale.cpp
  csrc/inference/knots.cpp
  csrc/inference/surrogate_error.cpp
  csrc/inference/wet_margin.cpp
  csrc/inference/inversion.cpp
  csrc/inference/likelihood.cpp
  csrc/inference/load.cpp
  csrc/inference/markov_chains.cpp
  csrc/inference/observations.cpp
  csrc/inference/parity.cpp
  csrc/inference/plausibility.cpp
  csrc/inference/sensors.cpp
  csrc/inference/states.cpp
  csrc/inference/structured_locator.cpp
  csrc/inference/mesh_locator.cpp
  csrc/inference/locators.cpp
  csrc/inference/positions.cpp
  csrc/samplers/annealing.cpp
  csrc/samplers/annealing_schedule.cpp
  csrc/samplers/batch_sampler.cpp
  csrc/samplers/chains.cpp
  csrc/samplers/hmc.cpp
  csrc/samplers/metric.cpp
  csrc/samplers/nonlinearity.cpp
  csrc/samplers/gaussian_fits.cpp
  csrc/samplers/initial_fit.cpp
  csrc/samplers/jacobian_operator.cpp
  csrc/samplers/linearization.cpp
  csrc/samplers/map_estimate.cpp
  csrc/samplers/coordinates.cpp
  csrc/samplers/diffstategrad.cpp
  csrc/samplers/families.cpp
  csrc/samplers/lbfgs_solver.cpp
  csrc/samplers/japs.cpp
  csrc/samplers/ldps.cpp
  csrc/samplers/preconditioner.cpp
  csrc/samplers/refit.cpp
  csrc/samplers/rto.cpp
  csrc/samplers/rules.cpp
  csrc/flow/description.cpp
  csrc/flow/flow_model.cpp
  csrc/flow/isa.cpp
  csrc/flow/message_pack.cpp
  csrc/flow/prepared_problem.cpp
  csrc/flow/solver.cpp
  csrc/flow/workspace.cpp
  csrc/flow/sparse/children.cpp
  csrc/flow/sparse/graph.cpp
  csrc/flow/sparse/ordering.cpp
  csrc/flow/sparse/separator.cpp
  csrc/flow/sparse/sparse_solver.cpp
  csrc/flow/sparse/supernodes.cpp
  csrc/flow/sparse/symbolic.cpp
  csrc/backends/cpu/backend.cpp
  csrc/backends/cpu/memory.cpp
  csrc/backends/cpu/pool.cpp
  csrc/backends/cpu/prepare.cpp
  csrc/backends/cpu/prepare_gemm.cpp
  csrc/backends/cpu/prepare_prefetches.cpp)
target_include_directories(ldps_core SYSTEM PRIVATE ${JSON_INCLUDE} ${EIGEN_INCLUDE})
target_link_libraries(ldps_core PUBLIC Threads::Threads)
# Parsing these headers is a third of most files' compile time.
target_precompile_headers(ldps_core PRIVATE <algorithm> <array> <atomic> <chrono> <cmath>
  <functional> <map> <memory> <mutex> <numeric> <optional> <span> <string> <variant> <vector>)
set_property(SOURCE csrc/plan/plan_file.cpp PROPERTY COMPILE_DEFINITIONS LDPS_ENGINE_VERSION="${version}")

# One source, built for each instruction set; the back end picks one at run time.
function(ldps_kernels isa)
  add_library(kernels_${isa} OBJECT
    csrc/flow/lanes/lane_solver.cpp
    csrc/flow/sparse/sparse_kernels.cpp
    csrc/backends/cpu/kernels.cpp)
  target_compile_definitions(kernels_${isa} PRIVATE LDPS_ISA=${isa} LDPS_ISA_NAME="${isa}")
  # The kernels are vectorised by hand; more of it only bloats their short scalar loops.
  target_compile_options(kernels_${isa} PRIVATE -ffp-contract=fast -fno-tree-vectorize ${ARGN})
  target_sources(ldps_core PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()
# The two halves of a vector of samples must round alike, which contraction does not guarantee.
set_property(SOURCE csrc/flow/lanes/lane_solver.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=off)
ldps_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  ldps_kernels(avx2 -mavx2 -mfma)
  ldps_kernels(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
endif()

if(LDPS_PYTHON)
  pybind11_add_module(_runtime NO_EXTRAS
    csrc/python/flow_bindings.cpp
    csrc/python/sparse_bindings.cpp
    csrc/python/argument_bindings.cpp csrc/python/bindings.cpp csrc/python/inversion_bindings.cpp)
  target_link_libraries(_runtime PRIVATE ldps_core)
  install(TARGETS _runtime LIBRARY DESTINATION ldps_engine)
endif()

option(LDPS_CUDA "Build the CUDA back end if nvcc is found" ON)
if(LDPS_CUDA)
  include(csrc/backends/cuda/build.cmake)
endif()

include(csrc/c_api/build.cmake)
