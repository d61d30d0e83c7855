add_subdirectory(cpu)
add_subdirectory(vulkan)

fovea_module(backend table.c)
if(TARGET fovea_vulkan)
  target_compile_definitions(fovea_backend PRIVATE FOVEA_HAS_VULKAN)
endif()
