# Builds the runtime and driver.cpp, with a sanitizer or a cross compiler.
cmake_minimum_required(VERSION 3.22)
project(ldps_driver LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(LDPS_CUDA OFF)
add_subdirectory(../.. ldps EXCLUDE_FROM_ALL)

# drivers.py passes HOST_ISAS. The other kernels never run here, and are slow to instrument.
foreach(isa avx2 avx512)
  if(TARGET kernels_${isa} AND NOT isa IN_LIST HOST_ISAS)
    target_compile_options(kernels_${isa} PRIVATE -fno-sanitize=all)
  endif()
endforeach()

add_executable(driver driver.cpp)
target_include_directories(driver PRIVATE ../../csrc)
target_link_libraries(driver PRIVATE ldps_core)

# Each directory of csrc/ is one unit, since its files instantiate the same templates. drivers.py
# passes SEPARATE_SOURCES, the files whose file-local names would collide.
set_target_properties(ldps_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
get_target_property(sources ldps_core SOURCES)
get_target_property(root ldps_core SOURCE_DIR)
foreach(source IN LISTS sources)
  if(source MATCHES "^csrc/([a-z_]+)/" AND NOT source IN_LIST SEPARATE_SOURCES)
    set_source_files_properties(${root}/${source}
      TARGET_DIRECTORY ldps_core PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()
