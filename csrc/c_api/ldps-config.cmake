# ldps::ldps is the C library. ldps::fortran adds the module, if Fortran is already enabled.
include(${CMAKE_CURRENT_LIST_DIR}/ldps-targets.cmake)

# A .mod file is compiler-specific, so the host's compiler builds it.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET ldps::fortran)
  get_target_property(_ldps_include ldps::ldps INTERFACE_INCLUDE_DIRECTORIES)
  set(_ldps_modules ${CMAKE_CURRENT_BINARY_DIR}/ldps_modules)
  add_library(ldps_fortran STATIC EXCLUDE_FROM_ALL ${_ldps_include}/ldps_c.f90 ${_ldps_include}/ldps.f90)
  set_target_properties(ldps_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY ${_ldps_modules} POSITION_INDEPENDENT_CODE ON)
  target_include_directories(ldps_fortran INTERFACE ${_ldps_modules})
  target_link_libraries(ldps_fortran PUBLIC ldps::ldps)
  add_library(ldps::fortran ALIAS ldps_fortran)
endif()
