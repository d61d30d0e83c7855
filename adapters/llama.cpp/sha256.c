#include "sha256.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static uint32_t fraction_bits(double root) {
    return (uint32_t)(uint64_t)(root * 0x1p32);
}

static int next_prime(int number) {
    for (;;) {
        int divisor = 2;
        for (number++; number % divisor != 0;)
            divisor++;
        if (divisor == number)
            return number;
    }
}

/* The standard defines its constants by the roots of the first primes. */
fv_sha256 fv_sha256_start(void) {
    fv_sha256 hash = {.size = 0};
    for (int i = 0, prime = 2; i < 64; i++, prime = next_prime(prime)) {
        if (i < 8)
            hash.state[i] = fraction_bits(sqrt(prime));
        hash.constants[i] = fraction_bits(cbrt(prime));
    }
    return hash;
}

static uint32_t turn(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

static void absorb_block(fv_sha256 *hash) {
    uint32_t words[64], v[8];
    for (size_t i = 0; i < 16; i++) {
        const unsigned char *at = hash->block + 4 * i;
        words[i] = (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3];
    }
    for (int i = 16; i < 64; i++) {
        const uint32_t far = words[i - 15], near = words[i - 2];
        words[i] = words[i - 16] + (turn(far, 7) ^ turn(far, 18) ^ far >> 3) + words[i - 7] +
                   (turn(near, 17) ^ turn(near, 19) ^ near >> 10);
    }
    memcpy(v, hash->state, sizeof v);
    for (int i = 0; i < 64; i++) {
        const uint32_t first = v[7] + (turn(v[4], 6) ^ turn(v[4], 11) ^ turn(v[4], 25)) +
                               ((v[4] & v[5]) ^ (~v[4] & v[6])) + hash->constants[i] + words[i];
        const uint32_t second = (turn(v[0], 2) ^ turn(v[0], 13) ^ turn(v[0], 22)) +
                                ((v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]));
        const uint32_t next[8] = {first + second, v[0], v[1], v[2], v[3] + first, v[4], v[5], v[6]};
        for (int k = 0; k < 8; k++)
            v[k] = next[k];
    }
    for (int i = 0; i < 8; i++)
        hash->state[i] += v[i];
}

void fv_sha256_add(fv_sha256 *hash, const unsigned char *bytes, size_t size) {
    while (size) {
        const size_t held = hash->size % 64, taken = size < 64 - held ? size : 64 - held;
        memcpy(hash->block + held, bytes, taken);
        hash->size += taken;
        bytes += taken;
        size -= taken;
        if (held + taken == 64)
            absorb_block(hash);
    }
}

fv_digest fv_sha256_finish(fv_sha256 *hash) {
    unsigned char ending[72] = {0x80};
    const size_t padding = 64 - (hash->size + 8) % 64;
    for (int i = 0; i < 8; i++)
        ending[padding + i] = (unsigned char)(hash->size * 8 >> (56 - 8 * i));
    fv_sha256_add(hash, ending, padding + 8);
    fv_digest digest;
    for (size_t i = 0; i < 8; i++)
        snprintf(digest.text + 8 * i, 9, "%08x", hash->state[i]);
    return digest;
}
