# A project of its own, built against an installed fovea.
cmake_minimum_required(VERSION 3.18)
project(fovea_example LANGUAGES C)

find_package(fovea 0.1 REQUIRED)

add_executable(encode encode.c)
target_link_libraries(encode PRIVATE fovea::fovea)

add_executable(encode_static encode.c)
target_link_libraries(encode_static PRIVATE fovea::static)
