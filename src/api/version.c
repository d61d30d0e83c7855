#include "image/image.h"

const char *fovea_version(void) {
    return FOVEA_VERSION;
}

const char *fovea_picture_formats(void) {
    return fv_image_formats();
}
