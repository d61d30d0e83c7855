set(FOVEA_VULKAN AUTO CACHE STRING "Build the Vulkan backend: AUTO, ON or OFF")
if(NOT FOVEA_VULKAN)
  return()
endif()

# scripts/common.sh puts a recent compiler here when the system's is too old.
if(DEFINED ENV{XDG_CACHE_HOME})
  set(caches $ENV{XDG_CACHE_HOME})
else()
  set(caches $ENV{HOME}/.cache)
endif()
find_program(FOVEA_GLSLC glslc HINTS ${caches}/fovea/vulkan/bin $ENV{VULKAN_SDK}/bin)
find_path(FOVEA_VULKAN_HEADERS vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include)
if(NOT FOVEA_GLSLC OR NOT FOVEA_VULKAN_HEADERS)
  set(advice "The Vulkan backend needs glslc and Vulkan's headers: install glslc and libvulkan-dev")
  if(FOVEA_VULKAN STREQUAL "AUTO")
    message(WARNING "${advice}. Building without it.")
    return()
  endif()
  message(FATAL_ERROR "${advice}.")
endif()

set(folder ${CMAKE_CURRENT_SOURCE_DIR}/shaders)
# Ubuntu 24.04's compiler knows the matrices, but not as attention uses them.
execute_process(COMMAND ${FOVEA_GLSLC} --target-env=vulkan1.3 -O ${folder}/attention_matrix.comp -o ${CMAKE_CURRENT_BINARY_DIR}/trial.spv
                RESULT_VARIABLE trial_failed OUTPUT_QUIET ERROR_QUIET)
if(trial_failed)
  set(matrix_shaders 0)
  message(WARNING "${FOVEA_GLSLC} is too old for cooperative matrices, so only tier 1 is built, which is several "
                  "times slower on recent GPUs. Install a recent shaderc (conda-forge's shaderc, or the "
                  "Vulkan SDK) and give it as -DFOVEA_GLSLC=PATH.")
else()
  set(matrix_shaders 1)
endif()

# Another build of the same sources can lend its shaders.
set(FOVEA_SHADERS ${CMAKE_CURRENT_BINARY_DIR} CACHE PATH "The folder of the compiled shaders")
file(GLOB sources CONFIGURE_DEPENDS *.c)
fovea_module(vulkan ${sources})
# The other files switch over Vulkan's own enums, which are too long to list.
set_source_files_properties(dispatch.c gpu.c run.c tuning.c PROPERTIES COMPILE_OPTIONS -Wswitch-enum)
target_include_directories(fovea_vulkan SYSTEM PUBLIC ${FOVEA_VULKAN_HEADERS})
target_include_directories(fovea_vulkan PRIVATE ${FOVEA_SHADERS})
target_compile_definitions(fovea_vulkan PRIVATE FOVEA_MATRIX_SHADERS=${matrix_shaders})
target_link_libraries(fovea_vulkan PUBLIC ${CMAKE_DL_LIBS})

file(GLOB shader_headers CONFIGURE_DEPENDS shaders/*.glsl)
function(fovea_shader name source)
  if(NOT FOVEA_SHADERS STREQUAL CMAKE_CURRENT_BINARY_DIR)
    return()
  endif()
  add_custom_command(OUTPUT ${name}.inc
    COMMAND ${FOVEA_GLSLC} ${ARGN} -Werror -mfmt=c ${folder}/${source}.comp -o ${name}.inc
    DEPENDS ${folder}/${source}.comp ${shader_headers} VERBATIM)
  target_sources(fovea_vulkan PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
endfunction()

set(tier_1 --target-env=vulkan1.2)
foreach(name patches gather norm pool heads map probe quantise)
  fovea_shader(${name} ${name} ${tier_1} -O)
endforeach()
fovea_shader(linear_plain linear_registers ${tier_1} -O -DFLOATS)
fovea_shader(linear_packed linear_registers ${tier_1} -O -DHALVES)
fovea_shader(linear_bytes linear_registers ${tier_1} -O -DBYTES)
fovea_shader(attention_plain attention_plain ${tier_1} -O -DFLOATS)
fovea_shader(attention_bytes attention_plain ${tier_1} -O -DBYTES)
fovea_shader(attention_packed attention_packed ${tier_1} -O -DHALVES)
fovea_shader(attention_tiled attention_tiled ${tier_1} -O -DHALVES)
# Optimisers before 2026 refuse the mixed dot product, so these are left to the driver's.
fovea_shader(linear_mixed linear_registers ${tier_1} -DMIXED)
fovea_shader(attention_mixed attention_packed ${tier_1} -DMIXED)
if(matrix_shaders)
  foreach(name linear_matrix attention_matrix linear_lanes attention_lanes)
    fovea_shader(${name} ${name} --target-env=vulkan1.3 -O)
  endforeach()
endif()
