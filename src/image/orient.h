#ifndef FV_IMAGE_ORIENT_H
#define FV_IMAGE_ORIENT_H

#include "image/image.h"

/* Turns upright a picture that fv_image_alloc made. Orientations outside 2 to 8 leave it as it is. */
fovea_status fv_image_orient(fv_image *image, int orientation, fovea_error *error);

#endif
