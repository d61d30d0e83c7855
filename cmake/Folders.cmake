# Where things are installed. Installed files name each other by relative paths, so that the tree can move.
include(GNUInstallDirs)
set(FOVEA_ADAPTER_DIR ${CMAKE_INSTALL_LIBDIR}/fovea)

# Each folder is absolute, or relative to the prefix.
function(fovea_path_between from to result)
  get_filename_component(from "${from}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}/")
  get_filename_component(to "${to}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}/")
  file(RELATIVE_PATH path "${from}" "${to}")
  string(REGEX REPLACE "/$" "" path "${path}")
  set(${result} "${path}" PARENT_SCOPE)
endfunction()
