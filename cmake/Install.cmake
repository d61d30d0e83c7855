# What `cmake --install` puts where. See docs/install.md.
include(GNUInstallDirs)

install(TARGETS fovea_shared LIBRARY COMPONENT library NAMELINK_COMPONENT development)
