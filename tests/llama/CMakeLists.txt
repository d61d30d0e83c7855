# Added by the adapter's own CMakeLists.txt. tests/test_llama_adapter.py runs both programs.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# A program of llama.cpp's, which meets the adapter only through the preload.
add_executable(mtmd_client client.c)
list(TRANSFORM llama_library_names PREPEND ${llama_libraries}/lib OUTPUT_VARIABLE libraries)
list(TRANSFORM libraries APPEND .so)
target_link_libraries(mtmd_client PRIVATE ${libraries})
target_link_options(mtmd_client PRIVATE -Wl,--disable-new-dtags,--allow-shlib-undefined)

# The adapter's start between a ggml with made-up cards and a libfovea that notes what it is asked.
set(parts context.c settings.c devices.c footprint.c families.c server_batch.c log.c)
list(TRANSFORM parts PREPEND ${PROJECT_SOURCE_DIR}/adapters/llama.cpp/)
add_executable(mtmd_start start.c ${parts})
target_include_directories(mtmd_start PRIVATE ${PROJECT_SOURCE_DIR}/adapters/llama.cpp)
target_link_libraries(mtmd_start PRIVATE fovea_static)

foreach(program mtmd_client mtmd_start)
  target_include_directories(${program} PRIVATE ${includes})
  target_include_directories(${program} SYSTEM PRIVATE ${llama_headers})
  target_compile_options(${program} PRIVATE -Wno-deprecated-declarations)
  target_link_libraries(${program} PRIVATE PkgConfig::CMOCKA)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
