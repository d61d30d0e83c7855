#include "weights/hub/token.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "weights/hub/cache.h"

#define BLANKS " \t\r\n"

/* Messages name the token's source and never the token. */
static fovea_status make_header(const char *token, const char *source, char *header, size_t size,
                                fovea_error *error) {
    token += strspn(token, BLANKS);
    size_t length = 0;
    while ((unsigned char)token[length] > ' ' && (unsigned char)token[length] < 0x7f)
        length++;
    if (token[length + strspn(token + length, BLANKS)] || length > FV_MAX_TOKEN)
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "%s does not hold a token, which is one word of ASCII",
                       source);
    if (length > 0)
        snprintf(header, size, "Authorization: Bearer %.*s", (int)length, token);
    return FOVEA_OK;
}

fovea_status fv_authorization(char *header, size_t size, fovea_error *error) {
    header[0] = '\0';
    const char *variable = fv_variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    const char *token = fv_variable(variable);
    if (token)
        return make_header(token, variable, header, size, error);
    fv_path path;
    char *text;
    size_t length;
    if (fv_hub_location("HF_TOKEN_PATH", "token", path, NULL) != FOVEA_OK)
        return FOVEA_OK;
    fovea_status status = fv_read_file(path, 2 * FV_MAX_TOKEN, &text, &length, NULL);
    if (status != FOVEA_OK)
        return status == FOVEA_ERROR_MEMORY ? FV_NO_MEMORY(error, "the token") : FOVEA_OK;
    status = make_header(text + fv_byte_order_mark(text, length), path, header, size, error);
    free(text);
    return status;
}
