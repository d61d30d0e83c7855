#include "plan/matrix.h"

#include <string.h>

#include "base/arith.h"

fovea_status fv_matrix_read(const fv_matrix *matrix, int first_row, int rows, float *values,
                            fovea_error *error) {
    const size_t columns = (size_t)matrix->columns;
    if (matrix->values) {
        memcpy(values, matrix->values + first_row * columns, rows * columns * sizeof *values);
        return FOVEA_OK;
    }
    const int part_rows = matrix->rows / matrix->part_count;
    for (int done = 0; done < rows;) {
        const int part = (first_row + done) / part_rows, row = (first_row + done) % part_rows;
        const int count = FV_MIN(rows - done, part_rows - row);
        FV_TRY(fv_tensor_read(matrix->parts[part], row * columns, count * columns, values + done * columns,
                              error));
        done += count;
    }
    return FOVEA_OK;
}
