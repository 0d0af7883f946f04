# Sets `result` to the architectures of the visible GPUs that both the backend and nvcc support.
# Machine code for those needs no PTX compiler, which a driver older than the toolkit lacks. With
# none, the build targets sm_80 and sm_90, and newer GPUs compile sm_90's PTX.
function(ldps_select_cuda_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 30)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code
    OUTPUT_VARIABLE supported ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${listing}")
  list(REMOVE_DUPLICATES capabilities)
  set(architectures "")
  foreach(capability IN LISTS capabilities)
    string(REPLACE "." "" number ${capability})
    if(number GREATER_EQUAL 80 AND supported MATCHES "sm_${number}(\n|$)")
      list(APPEND architectures ${number})
    endif()
  endforeach()
  if(NOT architectures)
    set(architectures 80-real 90)
  endif()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()
