/* For fallbacks.c, which CMake writes: one weak definition for each function that the headers declare.
 * Those that the adapter does not replace end here, so that the real libmtmd never sees one of its objects.
 */
#ifndef FV_MTMD_FALLBACK_H
#define FV_MTMD_FALLBACK_H

/* Says why on stderr and ends the process: for calls that have no safe way to return. */
_Noreturn void fv_give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define FV_FALLBACK(name)                                                                                    \
    __attribute__((weak, visibility("default"))) void name(void);                                            \
    void name(void) {                                                                                        \
        fv_give_up("this program calls %s, which fovea does not offer; run it without fovea", #name);        \
    }

#endif
