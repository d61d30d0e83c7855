file(GLOB sources CONFIGURE_DEPENDS *.c)
fovea_module(device ${sources})
target_link_libraries(fovea_device PUBLIC PkgConfig::JANSSON ${CMAKE_DL_LIBS})
