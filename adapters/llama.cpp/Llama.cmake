# Finds a llama.cpp and reads what its libmtmd looks like. A failure is left in llama_problem.

set(llama_library_names mtmd llama ggml-base)

function(first_folder_with file result)
  set(${result} "" PARENT_SCOPE)
  foreach(folder ${ARGN})
    if(EXISTS ${folder}/${file})
      get_filename_component(folder ${folder} REALPATH)
      set(${result} ${folder} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Sets llama_headers and llama_libraries.
function(fovea_find_llama)
  if(FOVEA_LLAMA)
    get_filename_component(root ${FOVEA_LLAMA} ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR})
  elseif(FOVEA_LLAMA STREQUAL "" AND NOT CMAKE_CROSSCOMPILING)
    string(REPLACE ":" ";" path "$ENV{PATH}")
    first_folder_with(llama-server folder ${path})
    if(folder)
      get_filename_component(server ${folder}/llama-server REALPATH)
      get_filename_component(root ${server}/../.. ABSOLUTE)
    endif()
  endif()
  if(NOT root)
    set(llama_problem "set FOVEA_LLAMA to its prefix or source tree, or put llama-server on PATH" PARENT_SCOPE)
    return()
  endif()

  first_folder_with(libmtmd.so libraries ${root}/lib ${root}/lib64 ${root}/lib/${CMAKE_LIBRARY_ARCHITECTURE}
                    ${root}/bin ${root}/build/bin)
  if(NOT EXISTS "${libraries}/libllama.so" OR NOT EXISTS "${libraries}/libggml-base.so")
    set(llama_problem "${root} lacks libmtmd.so, libllama.so or libggml-base.so; llama.cpp must be built with \
-DBUILD_SHARED_LIBS=ON" PARENT_SCOPE)
    return()
  endif()
  # The root may be a build folder inside a source tree.
  foreach(header mtmd.h mtmd-helper.h llama.h ggml.h)
    first_folder_with(${header} folder ${root}/include ${root}/tools/mtmd ${root}/ggml/include
                      ${root}/../tools/mtmd ${root}/../ggml/include ${root}/../include)
    if(NOT folder)
      set(llama_problem "${root} lacks ${header}" PARENT_SCOPE)
      return()
    endif()
    list(APPEND headers ${folder})
  endforeach()
  set(llama_headers ${headers} PARENT_SCOPE)
  set(llama_libraries ${libraries} PARENT_SCOPE)
endfunction()

# Defines FV_MTMD_<name> if the declarations match.
function(detect name pattern)
  if(declarations MATCHES "${pattern}")
    set(facts "${facts}#define FV_MTMD_${name} 1\n" PARENT_SCOPE)
  endif()
endfunction()

# Writes llama_facts.h and fallbacks.c into `folder`, and sets llama_cxx_functions.
function(fovea_describe_llama folder)
  list(GET llama_headers 0 mtmd)
  file(READ ${mtmd}/mtmd.h core)
  file(READ ${mtmd}/mtmd-helper.h helpers)
  set(watched ${mtmd}/mtmd.h ${mtmd}/mtmd-helper.h)
  string(REGEX REPLACE "//[^\n]*" "" declarations "${core}${helpers}")
  string(REGEX REPLACE "[ \t\r\n]+" " " declarations "${declarations}")

  detect(CONST_TOKENIZER "mtmd_tokenize\\( ?const")
  detect(CONST_BITMAPS "mtmd_bitmap \\* const \\* bitmaps")
  detect(CONST_LOADER "mtmd_helper_bitmap_init_from_buf\\( ?const")
  detect(LOADER_WRAPS "mtmd_helper_bitmap_wrapper mtmd_helper_bitmap_init_from_buf")
  detect(LOADER_PLACEHOLDER "mtmd_helper_bitmap_init_from_buf\\([^)]*bool placeholder")
  detect(LOADER_OPTIONS "mtmd_helper_bitmap_init_from_buf\\([^)]*mtmd_helper_init_opt")
  detect(TEXT_LENGTH "struct mtmd_input_text {[^}]*text_len")
  detect(DEVICE "struct mtmd_context_params {[^}]*ggml_backend_dev_t device")
  detect(BATCH_LIMIT "struct mtmd_context_params {[^}]*batch_max_tokens")
  detect(PROGRESS "struct mtmd_context_params {[^}]*progress_callback")
  detect(DECODE_CALLBACK "mtmd_helper_decode_image_chunk\\([^)]*mtmd_helper_post_decode_callback")

  string(REGEX MATCHALL "MTMD_API [^;(#]*[ *]mtmd_[a-z0-9_]+ ?\\(" functions "${declarations}")
  list(TRANSFORM functions REPLACE "^.*[ *](mtmd_[a-z0-9_]+) ?\\($" "\\1")
  set(fallbacks "#include \"fallback.h\"\n")
  foreach(function ${functions})
    string(APPEND facts "#define FV_HAS_${function} 1\n")
    if(function STREQUAL "mtmd_get_memory_usage")
      set(llama_cxx_functions ${function} PARENT_SCOPE)
    else()
      string(APPEND fallbacks "FV_FALLBACK(${function})\n")
    endif()
  endforeach()

  foreach(library ${llama_library_names})
    file(SHA256 ${llama_libraries}/lib${library}.so digest)
    string(APPEND digests " {\"lib${library}.so\", \"${digest}\"},")
    list(APPEND watched ${llama_libraries}/lib${library}.so)
  endforeach()
  string(REGEX REPLACE "([\\\"])" "\\\\\\1" place "${llama_libraries}")
  string(APPEND facts "#define FV_LLAMA_DIGESTS${digests}\n#define FV_LLAMA_FOLDER \"${place}\"\n")

  file(CONFIGURE OUTPUT ${folder}/llama_facts.h CONTENT "@facts@" @ONLY)
  file(CONFIGURE OUTPUT ${folder}/fallbacks.c CONTENT "@fallbacks@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${watched})
endfunction()

# Each definition has to match its declaration, so this finds every change that `detect` does not know.
function(fovea_check_syntax compiler standard)
  set(folders ${includes} ${llama_headers})
  list(TRANSFORM folders PREPEND -I)
  execute_process(COMMAND ${compiler} ${standard} -fsyntax-only -D_GNU_SOURCE -Wno-deprecated-declarations
                          -Werror ${folders} ${ARGN}
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} RESULT_VARIABLE failed ERROR_VARIABLE output)
  if(failed)
    string(REGEX MATCH "[^\n]*error[^\n]*" first "${output}")
    set(llama_problem "the llama.cpp in ${llama_libraries} has an interface that fovea does not know (${first})"
        PARENT_SCOPE)
  endif()
endfunction()
