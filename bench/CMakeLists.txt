# mtmd_worker.c is built by tests/support/mtmd.py, against whichever llama.cpp is being compared.
add_executable(peak peak.c)
target_include_directories(peak PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peak PRIVATE fovea_static)
set_target_properties(peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
