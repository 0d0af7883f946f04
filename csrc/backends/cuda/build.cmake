# The CUDA backend: a library, and the extension module ldps_engine._cuda.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc was found: building without the CUDA backend")
  return()
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  include(${CMAKE_CURRENT_LIST_DIR}/architectures.cmake)
  ldps_select_cuda_architectures(CMAKE_CUDA_ARCHITECTURES)
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.3 OR CMAKE_VERSION VERSION_LESS 3.25.2)
  message(WARNING "The CUDA backend needs nvcc 12.3 and CMake 3.25.2: building without it")
  return()
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

add_library(ldps_cuda STATIC
  csrc/backends/cuda/backend.cpp
  csrc/backends/cuda/device.cpp
  csrc/backends/cuda/kernels.cu
  csrc/backends/cuda/prepare.cpp
  csrc/backends/cuda/prepare_gemm.cpp
  csrc/backends/cuda/prepare_epilogue.cpp
  csrc/backends/cuda/prepare_throughput.cpp
  csrc/backends/cuda/queue.cpp
  csrc/backends/cuda/storage.cpp)
# Compiles the architectures in parallel: kernels.cu takes longer than any other file.
target_compile_options(ldps_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0>")
target_include_directories(ldps_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

if(LDPS_PYTHON)
  pybind11_add_module(_cuda NO_EXTRAS csrc/python/cuda_bindings.cpp)
  target_link_libraries(_cuda PRIVATE ldps_cuda)
  install(TARGETS _cuda LIBRARY DESTINATION ldps_engine)
endif()
