/* Gathers a topology from the kernel and the drivers. */
#ifndef FV_API_SURVEY_H
#define FV_API_SURVEY_H

#include "base/error.h"
#include "device/isolate.h"
#include "device/topology.h"

enum { FV_ASK_VULKAN, FV_ASK_CUDA, FV_ASK_NVML, FV_QUESTIONS };

typedef struct fv_surveyors {
    fv_isolated questions[FV_QUESTIONS];
} fv_surveyors;

/* As fv_survey, but the cards stay awake until the surveyors are dismissed. */
fovea_status fv_survey_and_stay(fovea_backend backend, fv_surveyors *surveyors, fv_topology *topology,
                                fovea_error *error);
void fv_dismiss(fv_surveyors *surveyors);

#endif
