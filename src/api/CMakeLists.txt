fovea_module(api encoder.c launch.c model.c passes.c picture.c settings.c stager.c survey.c version.c)
target_compile_definitions(fovea_api PRIVATE FOVEA_VERSION="${PROJECT_VERSION}")
target_link_libraries(fovea_api PUBLIC PkgConfig::JANSSON)
