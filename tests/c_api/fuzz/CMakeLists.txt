# The runtime under libFuzzer and the sanitizers. It needs Clang; run.py builds it.
cmake_minimum_required(VERSION 3.22)
project(ldps_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_BUILD_TYPE None)
set(LDPS_CUDA OFF CACHE BOOL "")
add_compile_options(-O1 -g1 -fsanitize=address -fno-sanitize-recover=all)
add_subdirectory(../../.. ldps EXCLUDE_FROM_ALL)

get_target_property(c_api ldps SOURCES)
add_executable(fuzz_plan fuzz_plan.cpp ${c_api})
target_include_directories(fuzz_plan PRIVATE ../../../csrc)
target_link_libraries(fuzz_plan PRIVATE ldps_core)
target_link_options(fuzz_plan PRIVATE -fsanitize=fuzzer,address,undefined)
# The kernels' loops have AddressSanitizer only: to trace them would take most of the time.
foreach(target ldps_core fuzz_plan)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link,undefined
    -fno-sanitize-coverage=trace-cmp -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
endforeach()
