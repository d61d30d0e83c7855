/* Telling a text engine from the other programs on a card, by name and by what they hold. */
#ifndef FV_DEVICE_ENGINE_H
#define FV_DEVICE_ENGINE_H

#include <stdbool.h>
#include <stdint.h>

/* A program that holds this much of a card is taken for an engine. */
#define FV_ENGINE_BYTES ((int64_t)1024 << 20)
/* An engine known by name needs less, but more than merely listing devices leaves behind. */
#define FV_NAMED_ENGINE_BYTES ((int64_t)256 << 20)

/* Memory that several processes share belongs to the one that comes last here. */
typedef enum fv_role { FV_ROLE_OTHER, FV_ROLE_DESKTOP, FV_ROLE_ENGINE, FV_ROLE_ENCODER } fv_role;

/* `name` is a program's file name, whole or cut to 15 characters as in /proc/PID/comm. */
fv_role fv_role_of(const char *name);
fv_role fv_process_role(const char *root, int64_t pid);

bool fv_could_be_engine(fv_role role);
bool fv_is_engine(fv_role role, int64_t bytes);

#endif
