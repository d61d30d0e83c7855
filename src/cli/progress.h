#ifndef FV_CLI_PROGRESS_H
#define FV_CLI_PROGRESS_H

#include <stddef.h>
#include <stdint.h>

/* A fovea_settings.progress callback: a bar when stderr is a terminal, else a few lines for each file. */
void fv_show_progress(void *user, const char *file, uint64_t done, uint64_t total);

/* A line of ASCII that stays at the foot of the terminal on stderr. Erase it before printing anything. */
void fv_draw_status(const char *text);
void fv_erase_status(void);

/* For a loop that may be long: "WHAT: COUNT" as that line, now and then, if stderr is a terminal. */
void fv_show_count(const char *what, size_t count);

#endif
