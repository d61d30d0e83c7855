# llama-server for bench/first_token.py. pip builds llama-cpp-python's libraries for this CPU but leaves the server
# out, so this compiles the server alone, from the same source, and links it to them.
cmake_minimum_required(VERSION 3.22)
project(llama_server C CXX)

set(LLAMA_SOURCE "" CACHE PATH "vendor/llama.cpp of llama-cpp-python's source distribution")
set(LLAMA_LIBRARIES "" CACHE PATH "where pip put that release's libraries")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
set(PROJECT_SOURCE_DIR ${LLAMA_SOURCE})
set(LLAMA_BUILD_COMMON ON)
set(LLAMA_USE_PREBUILT_UI OFF)
find_package(Threads REQUIRED)
find_package(OpenSSL)
# As pip's build decides, since the HTTP library's classes differ with it.
set(LLAMA_OPENSSL ${OPENSSL_FOUND})

foreach(name llama-common mtmd llama ggml ggml-base)
  add_library(${name} SHARED IMPORTED)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${LLAMA_LIBRARIES}/lib${name}.so)
endforeach()
target_include_directories(llama INTERFACE ${LLAMA_SOURCE}/include ${LLAMA_SOURCE}/ggml/include)
target_include_directories(mtmd INTERFACE ${LLAMA_SOURCE}/tools/mtmd)
target_include_directories(llama-common INTERFACE ${LLAMA_SOURCE}/common)
target_compile_definitions(llama-common INTERFACE LLAMA_SUBPROCESS)
target_link_libraries(llama-common INTERFACE llama ggml ggml-base vendor::nlohmann vendor::sheredom)
# The libraries name no folder for each other, and only the old kind of path is inherited.
add_link_options(-Wl,--disable-new-dtags)

include(${LLAMA_SOURCE}/cmake/license.cmake)
# It only adds warnings.
function(llama_add_compile_flags)
endfunction()
add_subdirectory(${LLAMA_SOURCE}/vendor vendor)
add_subdirectory(${LLAMA_SOURCE}/ui/apps/chat ui)
add_subdirectory(${LLAMA_SOURCE}/tools/server server)
