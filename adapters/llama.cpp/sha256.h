/* SHA-256. The adapter is loaded into every child process, so it brings no crypto library along. */
#ifndef FV_MTMD_SHA256_H
#define FV_MTMD_SHA256_H

#include <stddef.h>
#include <stdint.h>

typedef struct fv_sha256 {
    uint32_t state[8], constants[64];
    unsigned char block[64];
    uint64_t size;
} fv_sha256;

typedef struct fv_digest {
    char text[65]; /* hexadecimal */
} fv_digest;

fv_sha256 fv_sha256_start(void);
void fv_sha256_add(fv_sha256 *hash, const unsigned char *bytes, size_t size);
fv_digest fv_sha256_finish(fv_sha256 *hash);

#endif
