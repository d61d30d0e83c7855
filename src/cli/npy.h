/* NumPy's file format, version 1.0: magic, version, the length of a Python literal, and that literal padded
 * to a newline. The values follow. */
#ifndef FV_CLI_NPY_H
#define FV_CLI_NPY_H

#include <stdio.h>
#include <string.h>

typedef struct fv_npy_header {
    char bytes[128]; /* so that readers that map the file get aligned rows */
} fv_npy_header;

/* `type` is NumPy's name, such as "<f4". With `columns` 0 the array has one dimension. */
static inline fv_npy_header fv_npy_header_of(const char *type, int rows, int columns) {
    enum { PREFIX = 10, LITERAL = sizeof(fv_npy_header) - PREFIX };
    fv_npy_header header = {{(char)0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, LITERAL, 0}};
    char *literal = header.bytes + PREFIX, second[16] = "";
    if (columns)
        snprintf(second, sizeof second, " %d", columns);
    const int length = snprintf(
        literal, LITERAL, "{'descr': '%s', 'fortran_order': False, 'shape': (%d,%s), }", type, rows, second);
    memset(literal + length, ' ', LITERAL - (size_t)length);
    literal[LITERAL - 1] = '\n';
    return header;
}

#endif
