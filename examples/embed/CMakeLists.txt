# ldps compile darcy-gaussian -o darcy.plan
# cmake -S examples/embed -B build/embed -Dldps_DIR=$(ldps config --cmake-dir) -DPLAN=$PWD/darcy.plan
# cmake --build build/embed && ctest --test-dir build/embed --verbose
cmake_minimum_required(VERSION 3.22)
project(ldps_examples LANGUAGES C)

set(PLAN "" CACHE FILEPATH "The plan of darcy-gaussian, from ldps compile")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)  # before find_package, which then offers ldps::fortran
endif()
find_package(ldps 0.1 REQUIRED)
enable_testing()

add_executable(minimal minimal.c)
set_target_properties(minimal PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(minimal PRIVATE ldps::ldps)
add_test(NAME minimal COMMAND minimal "${PLAN}")

if(TARGET ldps::fortran)
  add_executable(aquifer darcy.f90 aquifer.f90)
  target_link_libraries(aquifer PRIVATE ldps::fortran)
  target_compile_options(aquifer PRIVATE
    "$<$<Fortran_COMPILER_ID:GNU>:-ffpe-trap=invalid,zero,overflow>")
  add_test(NAME aquifer COMMAND aquifer "${PLAN}")
endif()
