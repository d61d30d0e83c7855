set(encode
  encode.c crew.c group.c queue.c readahead.c stdin.c gpus.c tally.c
  inputs.c walk.c list_file.c paths.c table.c
  targets.c flat_names.c guard.c dataset.c mirror.c journal.c recipe.c model_hash.c)
list(TRANSFORM encode PREPEND encode/)
set(setup setup.c trial.c plan.c section.c config.c text.c)
list(TRANSFORM setup PREPEND setup/)
add_library(fovea_cli OBJECT
  main.c command.c opening.c report.c progress.c output.c formats.c vllm.c
  ${encode}
  ${setup}
  worker.c protocol.c
  devices.c device_table.c
  info.c
  pull.c
  run.c
  bench.c measure.c)
target_include_directories(fovea_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fovea_cli PUBLIC fovea_static PkgConfig::JANSSON)
fovea_path_between(${CMAKE_INSTALL_BINDIR} ${FOVEA_ADAPTER_DIR} adapter_folder)
set_source_files_properties(run.c PROPERTIES COMPILE_DEFINITIONS FV_ADAPTER_FOLDER="${adapter_folder}")

# One program under two names: it acts as the worker when started as strata-vision.
foreach(program fovea strata-vision)
  add_executable(${program})
  target_link_libraries(${program} PRIVATE fovea_cli)
endforeach()
