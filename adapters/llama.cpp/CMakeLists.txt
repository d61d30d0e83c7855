# libfovea-mtmd.so stands in for the libmtmd of one build of llama.cpp. See docs/llama-cpp.md.
set(FOVEA_LLAMA "" CACHE STRING
    "llama.cpp's prefix or built source tree. Empty: that of llama-server on PATH, if any. OFF: no adapter")
include(Llama.cmake)

set(adapter ${PROJECT_BINARY_DIR}/libfovea-mtmd.so)
set(python_folder ${PROJECT_BINARY_DIR}/mtmd)

# A llama.cpp that merely lies on PATH must not stop the build of everything else.
macro(go_without_adapter reason)
  file(REMOVE_RECURSE ${adapter} ${python_folder})
  if(FOVEA_LLAMA)
    message(FATAL_ERROR "FOVEA_LLAMA: ${reason}")
  endif()
  message(STATUS "No adapter for llama.cpp: ${reason}")
  return()
endmacro()

fovea_find_llama()
if(llama_problem)
  go_without_adapter("${llama_problem}")
endif()
fovea_describe_llama(${CMAKE_CURRENT_BINARY_DIR})

set(sources imports.c identity.c sha256.c log.c families.c settings.c devices.c context.c footprint.c bitmap.c
            server_batch.c load.c chunk.c chunk_file.c tokenize.c encode.c batch.c decode.c other_media.c)
set(includes ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/include)
fovea_check_syntax(${CMAKE_C_COMPILER} -std=c11 ${sources})
if("mtmd_get_memory_usage" IN_LIST llama_cxx_functions AND NOT llama_problem)
  enable_language(CXX)
  fovea_check_syntax(${CMAKE_CXX_COMPILER} -std=c++17 memory_usage.cpp)
  list(APPEND sources memory_usage.cpp)
endif()
if(llama_problem)
  go_without_adapter("${llama_problem}")
endif()
message(STATUS "The adapter is for the llama.cpp in ${llama_libraries}")

# It links to neither llama.cpp nor libfovea, so that a shell which inherits the preload loads nothing more.
add_library(fovea-mtmd MODULE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/fallbacks.c)
add_dependencies(fovea-mtmd fovea_shared)
target_include_directories(fovea-mtmd PRIVATE ${includes} .)
target_include_directories(fovea-mtmd SYSTEM PRIVATE ${llama_headers})
target_compile_definitions(fovea-mtmd PRIVATE LLAMA_SHARED)
target_compile_options(fovea-mtmd PRIVATE -Wno-deprecated-declarations)
target_link_libraries(fovea-mtmd PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: mtmd_*; _Z*mtmd_get_memory_usage*; local: *; };\n")
target_link_options(fovea-mtmd PRIVATE -Wl,-Bsymbolic,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
if("memory_usage.cpp" IN_LIST sources)
  target_compile_features(fovea-mtmd PRIVATE cxx_std_17)
  target_link_options(fovea-mtmd PRIVATE -static-libstdc++ -static-libgcc)
  get_target_property(options fovea-mtmd COMPILE_OPTIONS)
  list(TRANSFORM options REPLACE "^(-W.*-prototypes)$" "$<$<COMPILE_LANGUAGE:C>:\\1>")
  set_target_properties(fovea-mtmd PROPERTIES COMPILE_OPTIONS "${options}")
endif()

# llama-cpp-python opens libmtmd.so by its path, in the folder that MTMD_CPP_LIB names.
file(MAKE_DIRECTORY ${python_folder})
file(CREATE_LINK ../libfovea-mtmd.so ${python_folder}/libmtmd.so SYMBOLIC)
file(CREATE_LINK ${llama_libraries} ${python_folder}/built-for SYMBOLIC)

# The installed folder is laid out as the build folder is: the adapter loads the libfovea beside it.
set(library_link ${CMAKE_CURRENT_BINARY_DIR}/libfovea.so.${FOVEA_SOVERSION})
file(CREATE_LINK ../libfovea.so.${FOVEA_SOVERSION} ${library_link} SYMBOLIC)
install(TARGETS fovea-mtmd LIBRARY DESTINATION ${FOVEA_ADAPTER_DIR} COMPONENT adapter)
install(FILES ${library_link} DESTINATION ${FOVEA_ADAPTER_DIR} COMPONENT adapter)
install(FILES ${python_folder}/libmtmd.so DESTINATION ${FOVEA_ADAPTER_DIR}/mtmd COMPONENT adapter)

if(FOVEA_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/llama tests)
endif()
