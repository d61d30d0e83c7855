#ifndef TESTS_FUZZ_CHOICE_H
#define TESTS_FUZZ_CHOICE_H

#include "device/choose.h"

/* fv_choose, with a check of what it promises for any machine and request. */
fovea_status fuzz_choose(const fv_topology *topology, const fv_request *request, fv_choice *choice);

#endif
