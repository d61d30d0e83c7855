# The man page and the completions are made from the built command's --help, so they cannot drift from it.
find_program(FOVEA_AWK NAMES awk mawk gawk)
mark_as_advanced(FOVEA_AWK)
if(NOT FOVEA_AWK OR (CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR))
  message(STATUS "No man page or completion: they need awk and, when cross-compiling, CMAKE_CROSSCOMPILING_EMULATOR")
  return()
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_command(OUTPUT help.txt
  COMMAND sh ${here}/gather.sh help.txt ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:fovea>
  DEPENDS fovea gather.sh VERBATIM)
add_custom_target(fovea_help ALL)

# `writer`.awk fills in `template`, which gives `name`.
function(fovea_help_file writer template name folder)
  add_custom_command(OUTPUT ${name}
    COMMAND ${FOVEA_AWK} -v version=${PROJECT_VERSION} -f ${here}/read.awk -f ${here}/${writer}.awk
            help.txt ${here}/${template} > ${name}
    DEPENDS help.txt read.awk ${writer}.awk ${template} VERBATIM)
  target_sources(fovea_help PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${folder} COMPONENT commands)
endfunction()

# man, bash and fish look a command up by its file's name, so strata-vision gets one that points to fovea's.
function(fovea_help_alias name folder line)
  file(CONFIGURE OUTPUT ${name} CONTENT "@line@\n" @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} DESTINATION ${folder} COMPONENT commands)
endfunction()

set(man ${CMAKE_INSTALL_MANDIR}/man1)
set(bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
set(fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
fovea_help_file(man fovea.1.in fovea.1 ${man})
fovea_help_file(bash fovea.bash.in fovea.bash ${bash})
fovea_help_file(fish fovea.fish.in fovea.fish ${fish})
fovea_help_file(zsh fovea.zsh.in _fovea ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
fovea_help_alias(strata-vision.1 ${man} ".so man1/fovea.1")
fovea_help_alias(strata-vision.bash ${bash} [[. "${BASH_SOURCE[0]%/*}/fovea.bash"]])
fovea_help_alias(strata-vision.fish ${fish} "source (status dirname)/fovea.fish")
