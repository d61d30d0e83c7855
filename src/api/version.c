#include "image/image.h"

const char *fovea_version(void) {
    return FOVEA_VERSION;
}

const char *fovea_backends(void) {
#ifdef FOVEA_HAS_VULKAN
    return "cpu vulkan";
#else
    return "cpu";
#endif
}

const char *fovea_picture_formats(void) {
    return fv_image_formats();
}
