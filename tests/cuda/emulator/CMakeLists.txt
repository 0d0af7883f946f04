# ldps_engine._cuda from its own sources, with a C++ compiler and this directory in place of CUDA.
cmake_minimum_required(VERSION 3.22)
project(ldps_emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_BUILD_TYPE None)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../csrc)
file(GLOB host CONFIGURE_DEPENDS ${csrc}/backends/cuda/*.cpp)
set(kernels ${csrc}/backends/cuda/kernels.cu)
set(sanitize -fsanitize=address,alignment,bounds,signed-integer-overflow -fno-sanitize-recover=all)

# The host code runs little, so it is compiled as fast as may be: unoptimised, and as one unit.
add_library(host OBJECT ${host} runtime.cpp)
set_target_properties(host PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(host PUBLIC include ${csrc})
target_compile_options(host PUBLIC -g1 -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing
  PRIVATE -fsanitize=address)

pybind11_add_module(_cuda NO_EXTRAS ${csrc}/python/cuda_bindings.cpp ${kernels} threads.cpp)
target_link_libraries(_cuda PRIVATE host)
target_link_options(_cuda PRIVATE ${sanitize})
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-O1;${sanitize}")
# The sanitizer cannot follow the switches between stacks.
set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native;-fcf-protection=none")

# This one runs on any backend, emulated or not.
pybind11_add_module(random_vector_work NO_EXTRAS ../random_vector_work.cpp
  ${csrc}/backends/sparse_operator.cpp)
target_include_directories(random_vector_work PRIVATE ${csrc})
