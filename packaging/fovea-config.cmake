# Defines fovea::fovea, the shared library, and fovea::static.
include("${CMAKE_CURRENT_LIST_DIR}/fovea-targets.cmake")
