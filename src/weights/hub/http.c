#include "weights/hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "weights/hub/cache.h"
#include "weights/hub/token.h"

enum { MAX_REDIRECTS = 10, MAX_TRIES = 4, FIRST_PAUSE_MS = 200, DEFAULT_STALL_SECONDS = 30, MAX_URL = 16384 };

typedef char origin_text[320]; /* "https://host:443" */

struct fv_http {
    CURL *curl;
    struct curl_slist *authorization;
    fv_path endpoint;
    origin_text origin;
    double stall_seconds;
    char detail[CURL_ERROR_SIZE];
    /* The request under way. */
    fv_request *request;
    fovea_error receive_error;
    double last_activity;
};

static size_t on_header(char *bytes, size_t size, size_t count, void *context) {
    fv_http *http = context;
    http->last_activity = fv_milliseconds();
    fv_reply_parse(&http->request->reply, bytes, size * count);
    return size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context) {
    fv_http *http = context;
    const fv_request *request = http->request;
    /* Other bodies are drained, but do not count as activity: an endless one ends as a stall. */
    if (!request->receive || (request->reply.code != 200 && request->reply.code != 206))
        return size * count;
    const fovea_status status = request->receive(request->context, bytes, size * count, &http->receive_error);
    http->last_activity = fv_milliseconds();
    return status == FOVEA_OK ? size * count : 0;
}

/* libcurl calls this about once a second, while connecting too. */
static int has_stalled(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    const fv_http *http = context;
    return fv_milliseconds() - http->last_activity > http->stall_seconds * 1e3;
}

/* False unless `url` is a valid http or https address. */
static bool find_origin(const char *url, origin_text origin) {
    CURLU *parts = curl_url();
    char *scheme = NULL, *host = NULL, *port = NULL;
    const bool valid =
        parts && !curl_url_set(parts, CURLUPART_URL, url, 0) &&
        !curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) &&
        (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
        !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
        !curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
        snprintf(origin, sizeof(origin_text), "%s://%s:%s", scheme, host, port) < (int)sizeof(origin_text);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return valid;
}

static fovea_status read_environment(fv_http *http, fovea_error *error) {
    const char *endpoint = fv_variable("HF_ENDPOINT"), *timeout = fv_variable("HF_HUB_DOWNLOAD_TIMEOUT");
    FV_TRY(fv_format_path(http->endpoint, error, "%s", endpoint ? endpoint : "https://huggingface.co"));
    while (fv_ends_with(http->endpoint, "/"))
        http->endpoint[strlen(http->endpoint) - 1] = '\0';
    if (!find_origin(http->endpoint, http->origin))
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT, "HF_ENDPOINT is not an http:// or https:// address");
    http->stall_seconds = timeout ? strtod(timeout, NULL) : DEFAULT_STALL_SECONDS;
    if (!(http->stall_seconds > 0))
        return FV_FAIL(error, FOVEA_ERROR_ARGUMENT,
                       "HF_HUB_DOWNLOAD_TIMEOUT is not a positive number of seconds");
    char header[FV_MAX_TOKEN + 32];
    FV_TRY(fv_authorization(header, sizeof header, error));
    if (!header[0])
        return FOVEA_OK;
    http->authorization = curl_slist_append(NULL, header);
    return http->authorization ? FOVEA_OK : FV_NO_MEMORY(error, "a download");
}

static void start_libcurl(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static fovea_status make_handle(fv_http *http, fovea_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    CURL *curl = http->curl = curl_easy_init();
    if (!curl)
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "libcurl did not start");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "fovea/" FV_AGENT_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity"); /* sizes and ranges are of the file itself */
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->detail);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, http);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, has_stalled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, http);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    const char *bundle = fv_variable(fv_variable("CURL_CA_BUNDLE") ? "CURL_CA_BUNDLE" : "SSL_CERT_FILE");
    if (bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    return FOVEA_OK;
}

fovea_status fv_http_open(fv_http **opened, fovea_error *error) {
    *opened = NULL;
    fv_http *http = calloc(1, sizeof *http);
    if (!http)
        return FV_NO_MEMORY(error, "a download");
    fovea_status status = make_handle(http, error);
    if (status == FOVEA_OK)
        status = read_environment(http, error);
    if (status == FOVEA_OK)
        *opened = http;
    else
        fv_http_close(http);
    return status;
}

void fv_http_close(fv_http *http) {
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->authorization);
    free(http);
}

static fovea_status explain_failure(const fv_http *http, CURLcode code, const char *origin,
                                    fovea_error *error) {
    const char *detail = http->detail[0] ? http->detail : curl_easy_strerror(code);
    switch (code) {
    case CURLE_OUT_OF_MEMORY: return FV_NO_MEMORY(error, "a download");
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "cannot reach %s: %s", origin, detail);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return FV_FAIL(error, FOVEA_ERROR_NETWORK,
                       "cannot verify %s: %s; CURL_CA_BUNDLE names the certificates to trust", origin,
                       detail);
    case CURLE_ABORTED_BY_CALLBACK:
        http->request->reply.transient = true;
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "%s sent nothing for %g s", origin, http->stall_seconds);
    default:
        http->request->reply.transient = true;
        return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the transfer from %s failed: %s", origin, detail);
    }
}

static fovea_status exchange(fv_http *http, const char *url, const char *origin, bool with_token,
                             fovea_error *error) {
    fv_request *request = http->request;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", request->from);
    if (curl_easy_setopt(http->curl, CURLOPT_URL, url) ||
        curl_easy_setopt(http->curl, CURLOPT_RANGE, request->from ? range : NULL))
        return FV_NO_MEMORY(error, "a download");
    curl_easy_setopt(http->curl, request->receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, with_token ? http->authorization : NULL);
    request->reply = FV_NO_REPLY;
    http->receive_error.status = FOVEA_OK;
    http->last_activity = fv_milliseconds();
    const CURLcode code = curl_easy_perform(http->curl);
    if (http->receive_error.status != FOVEA_OK)
        return FV_FAIL(error, http->receive_error.status, "%s", http->receive_error.message);
    return code == CURLE_OK ? FOVEA_OK : explain_failure(http, code, origin, error);
}

static void make_url(const fv_http *http, const char *path, char url[MAX_URL]) {
    _Static_assert(MAX_URL >= 4 * PATH_MAX, "an endpoint and a path of escapes must fit");
    char *end = stpcpy(url, http->endpoint);
    for (const char *c = path; *c; c++)
        end += snprintf(end, 4, strchr(FV_NAME_CHARACTERS "/", *c) ? "%c" : "%%%02X", (unsigned char)*c);
}

/* Redirects are followed here and not by libcurl, so that the token goes to the endpoint's origin alone. */
fovea_status fv_http_perform(fv_http *http, fv_request *request, fovea_error *error) {
    fv_reply *reply = &request->reply;
    char url[MAX_URL];
    origin_text origin;
    make_url(http, request->path, url);
    memcpy(origin, http->origin, sizeof origin);
    http->request = request;
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        const bool with_token = http->authorization && strcasecmp(origin, http->origin) == 0;
        FV_TRY(exchange(http, url, origin, with_token, error));
        const char *next = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || reply->code / 100 != 3)
            return fv_reply_judge(reply, with_token, error);
        if (!request->receive && reply->linked_etag[0] && reply->linked_size >= 0)
            return FOVEA_OK; /* the file store would only tell its own ETag */
        const bool was_secure = strncmp(origin, "https:", 6) == 0;
        if (snprintf(url, sizeof url, "%s", next) >= (int)sizeof url || !find_origin(url, origin) ||
            (was_secure && strncmp(origin, "https:", 6) != 0))
            return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server redirected to an unsafe address");
    }
    return FV_FAIL(error, FOVEA_ERROR_NETWORK, "the server redirected more than %d times", MAX_REDIRECTS);
}

bool fv_http_retry(const fv_reply *reply, int *failures) {
    if (!reply->transient || ++*failures >= MAX_TRIES)
        return false;
    const long pause_ms = (long)FIRST_PAUSE_MS << (*failures - 1);
    nanosleep(&(struct timespec){.tv_sec = pause_ms / 1000, .tv_nsec = pause_ms % 1000 * 1000000}, NULL);
    return true;
}
