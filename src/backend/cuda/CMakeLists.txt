set(FOVEA_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO, ON or OFF")
if(NOT FOVEA_CUDA OR (FOVEA_CUDA STREQUAL "AUTO" AND CMAKE_CROSSCOMPILING))
  return()
endif()

# Only the compiler and cuda.h are used. Nothing of the toolkit is linked.
find_package(CUDAToolkit 12.1 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(advice "The CUDA backend needs nvcc 12.1 or later on PATH, or -DCUDAToolkit_ROOT=FOLDER")
  if(FOVEA_CUDA STREQUAL "AUTO")
    message(STATUS "${advice}. Building without it; NVIDIA's cards then run through Vulkan.")
    return()
  endif()
  message(FATAL_ERROR "${advice}.")
endif()

# Another build of the same sources can lend its images, which take most of a build's time.
set(FOVEA_CUDA_IMAGES ${CMAKE_CURRENT_BINARY_DIR} CACHE PATH "The folder of the compiled CUDA kernels")
fovea_module(cuda api.c choices.c gpu.c graph.c images.c kernels.c launch.c memory.c run.c tiles.c weights.c)
target_include_directories(fovea_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(fovea_cuda PRIVATE FOVEA_CUDA_IMAGES="${FOVEA_CUDA_IMAGES}")
target_link_libraries(fovea_cuda PUBLIC ${CMAKE_DL_LIBS})

file(GLOB kernel_sources CONFIGURE_DEPENDS arguments.h kernels/*)
# The PTX stays beside its image, for the tests' emulator.
function(fovea_cuda_image name architecture)
  set(stem ${FOVEA_CUDA_IMAGES}/fv_cuda_${name})
  set_property(SOURCE images.c APPEND PROPERTY OBJECT_DEPENDS ${stem}.fatbin)
  if(FOVEA_CUDA_IMAGES STREQUAL CMAKE_CURRENT_BINARY_DIR)
    list(TRANSFORM ARGN PREPEND -gencode=arch=${architecture},code=)
    add_custom_command(OUTPUT ${stem}.fatbin ${stem}.ptx
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -ptx -arch=${architecture} -I${PROJECT_SOURCE_DIR}/src
              ${CMAKE_CURRENT_SOURCE_DIR}/kernels/kernels.cu -o ${stem}.ptx
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin ${ARGN} -Xfatbin=-compress-all ${stem}.ptx -o ${stem}.fatbin
      DEPENDS ${kernel_sources} VERBATIM)
    target_sources(fovea_cuda PRIVATE ${stem}.fatbin)
  endif()
endfunction()

# The driver compiles the PTX for cards that are newer than the machine code.
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  set(blackwell sm_120)
endif()
fovea_cuda_image(turing compute_75 sm_75 compute_75)
fovea_cuda_image(ampere compute_80 sm_80 compute_80 ${blackwell})
fovea_cuda_image(hopper compute_90a sm_90a)
