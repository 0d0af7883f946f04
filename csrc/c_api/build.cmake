# libldps, with its header, Fortran modules, CMake package and pkg-config file.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(c_api_dir ${CMAKE_CURRENT_LIST_DIR})

add_library(ldps SHARED ${c_api_dir}/convert.cpp ${c_api_dir}/ldps.cpp
  ${c_api_dir}/model_arrays.cpp ${c_api_dir}/session.cpp)
target_link_libraries(ldps PRIVATE ldps_core)
if(TARGET ldps_cuda)
  target_link_libraries(ldps PRIVATE ldps_cuda)
  target_compile_definitions(ldps PRIVATE LDPS_WITH_CUDA)
endif()
# Hidden visibility alone would still export the standard library's templates and cudart.
if(APPLE)
  target_link_options(ldps PRIVATE "LINKER:-exported_symbol,_ldps_*")
else()
  target_link_options(ldps PRIVATE "LINKER:--version-script=${c_api_dir}/exports.map")
endif()

set(lib ${CMAKE_INSTALL_LIBDIR})
set(include ${CMAKE_INSTALL_INCLUDEDIR})
if(LDPS_PYTHON)  # a wheel cannot hold the symbolic links of a versioned library
  set(root ldps_engine/native/)
  set(lib lib)
  set(include include)
else()
  set(root "")
  # A struct's size must be exact, so a host is compatible with one minor version only.
  set_target_properties(ldps PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
file(RELATIVE_PATH from_pkgconfig /${lib}/pkgconfig /)
configure_file(${c_api_dir}/ldps.pc.in ldps.pc @ONLY)
write_basic_package_version_file(ldps-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS ldps EXPORT ldps-targets
  LIBRARY DESTINATION ${root}${lib} INCLUDES DESTINATION ${root}${include})
install(FILES ${c_api_dir}/ldps.h ${c_api_dir}/ldps_c.f90 ${c_api_dir}/ldps.f90
  DESTINATION ${root}${include})
install(EXPORT ldps-targets NAMESPACE ldps:: DESTINATION ${root}${lib}/cmake/ldps)
install(FILES ${c_api_dir}/ldps-config.cmake ${PROJECT_BINARY_DIR}/ldps-config-version.cmake
  DESTINATION ${root}${lib}/cmake/ldps)
install(FILES ${PROJECT_BINARY_DIR}/ldps.pc DESTINATION ${root}${lib}/pkgconfig)
