#include "weights/hub/reply.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

static int64_t parse_size(const char *text) {
    char *end;
    errno = 0;
    const long long size = strtoll(text, &end, 10);
    return errno || end == text || size < 0 ? -1 : size;
}

/* Drops the quotes and the "W/" of a weak tag. One that does not fit is left out, not cut. */
static void parse_etag(const char *text, char *etag, size_t size) {
    text += strncmp(text, "W/", 2) == 0 ? 2 : 0;
    text += *text == '"';
    const size_t length = strcspn(text, "\"");
    snprintf(etag, size, "%.*s", length < size ? (int)length : 0, text);
}

static void parse_field(fv_reply *reply, const char *name, const char *value) {
    if (strcasecmp(name, "content-length") == 0)
        reply->length = parse_size(value);
    else if (strcasecmp(name, "content-range") == 0)
        reply->range_start = parse_size(value + strcspn(value, " "));
    else if (strcasecmp(name, "x-linked-size") == 0)
        reply->linked_size = parse_size(value);
    else if (strcasecmp(name, "etag") == 0)
        parse_etag(value, reply->etag, sizeof reply->etag);
    else if (strcasecmp(name, "x-linked-etag") == 0)
        parse_etag(value, reply->linked_etag, sizeof reply->linked_etag);
    else if (strcasecmp(name, "x-error-code") == 0)
        snprintf(reply->error_code, sizeof reply->error_code, "%.60s", value);
    else if (strcasecmp(name, "x-error-message") == 0)
        snprintf(reply->error_message, sizeof reply->error_message, "%.290s", value);
}

void fv_reply_parse(fv_reply *reply, const char *bytes, size_t size) {
    char line[512];
    snprintf(line, sizeof line, "%.*s", (int)FV_MIN(size, sizeof line - 1), bytes);
    line[strcspn(line, "\r\n")] = '\0';
    char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0) {
        *reply = FV_NO_REPLY;
        reply->code = (long)parse_size(line + strcspn(line, " "));
    } else if (colon) {
        *colon = '\0';
        parse_field(reply, line, colon + 1 + strspn(colon + 1, " \t"));
    }
}

static const char *advice_for(const fv_reply *reply, bool token_sent) {
    if (strcmp(reply->error_code, "GatedRepo") == 0)
        return token_sent ? "the model is gated: accept its terms on its page, with the account of your token"
                          : "the model is gated: accept its terms on its page, then set HF_TOKEN";
    switch (reply->code) {
    case 401:
        return token_sent ? "the token was refused, or there is no such model; check HF_TOKEN and the name"
                          : "there is no such model, or it is private; check the name or set HF_TOKEN";
    case 403:
        return token_sent ? "access is denied to this token" : "access is denied; HF_TOKEN may be needed";
    case 404: return "not found on the server; check the name";
    case 429: return "too many requests; try again later";
    default:
        return reply->code >= 500 ? "the server failed; try again later" : "unexpected reply from the server";
    }
}

fovea_status fv_reply_judge(fv_reply *reply, bool token_sent, fovea_error *error) {
    if (reply->code == 200 || reply->code == 206)
        return FOVEA_OK;
    reply->transient = reply->code == 408 || reply->code == 429 || reply->code >= 500;
    return FV_FAIL(error, FOVEA_ERROR_NETWORK, "%s (HTTP %ld%s%s)", advice_for(reply, token_sent),
                   reply->code, reply->error_message[0] ? ": " : "", reply->error_message);
}
