fovea_module(image
  bmp.c decode.c exif.c image.c jpeg.c orient.c place.c png.c resample.c rows.c taps.c tiles.c)
fovea_isa_sources(fovea_image avx2 resample_avx2.c)

pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET GLOBAL libjpeg)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET GLOBAL libpng)
target_link_libraries(fovea_image PUBLIC PkgConfig::JPEG PkgConfig::PNG Threads::Threads m)

pkg_check_modules(WEBP QUIET IMPORTED_TARGET GLOBAL libwebp libwebpdemux)
pkg_check_modules(TIFF QUIET IMPORTED_TARGET GLOBAL libtiff-4)
pkg_check_modules(HEIF QUIET IMPORTED_TARGET GLOBAL libheif>=1.12)
find_package(GIF 5.1 QUIET)

# Declares FOVEA_<name>. AUTO is looked at anew by each configure, so a library installed later is found.
function(fovea_optional_format name library source)
  set(FOVEA_${name} AUTO CACHE STRING "Read ${name} pictures: ON, OFF or AUTO (if the library is found)")
  if(FOVEA_${name} AND ${name}_FOUND)
    target_sources(fovea_image PRIVATE ${source})
    target_compile_definitions(fovea_image PRIVATE FV_HAVE_${name})
    target_link_libraries(fovea_image PUBLIC ${library})
  elseif(FOVEA_${name} AND NOT FOVEA_${name} STREQUAL "AUTO")
    message(FATAL_ERROR "FOVEA_${name} is on, but the ${name} library was not found")
  else()
    message(STATUS "${name} pictures are left out")
  endif()
endfunction()

fovea_optional_format(WEBP PkgConfig::WEBP webp.c)
fovea_optional_format(GIF "${GIF_LIBRARIES}" gif.c)
fovea_optional_format(TIFF PkgConfig::TIFF "tiff.c;tiff_samples.c")
fovea_optional_format(HEIF PkgConfig::HEIF "heif.c;heif_sizes.c")
if(GIF_FOUND)
  target_include_directories(fovea_image SYSTEM PRIVATE ${GIF_INCLUDE_DIRS})
endif()
