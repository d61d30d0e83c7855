/* fovea: pictures to the embedding rows that a vision-language model reads.
 *
 *     fovea_settings settings;
 *     fovea_default_settings(&settings);
 *     fovea_encoder_open("hf:facebook/dinov2-small", &settings, &encoder, &error);
 *     fovea_picture_from_file("cat.jpg", &picture, &error);
 *     fovea_encode(encoder, picture, &rows, &error);
 *
 * The library never prints or exits. A function that can fail returns a status and, when `error` is not
 * NULL, leaves a one-line message there. Every close function accepts NULL.
 *
 * Threads: an encoder serves one thread at a time. Different encoders are independent. Models and pictures
 * do not change once made, so any number of threads may use one.
 */
#ifndef FOVEA_H
#define FOVEA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define FOVEA_API __attribute__((visibility("default")))
#else
#define FOVEA_API
#endif

/* Checked before memory is allocated. A picture file has further limits, among them one on decompression
 * bombs: see docs/pictures.md. */
#define FOVEA_MAX_PIXELS 250000000
#define FOVEA_MAX_ASPECT_RATIO 200
#define FOVEA_MAX_TOKENS 16384

#define FOVEA_VULKAN_TIERS 3
#define FOVEA_CUDA_TIERS 3

/* "MAJOR.MINOR.PATCH" */
FOVEA_API const char *fovea_version(void);
/* What this build holds, as words separated by spaces: "cpu vulkan", "jpeg png webp". */
FOVEA_API const char *fovea_backends(void);
FOVEA_API const char *fovea_picture_formats(void);

/* ---- Errors ---- */

typedef enum fovea_status {
    FOVEA_OK = 0,
    FOVEA_ERROR_ARGUMENT = 1, /* a setting or an argument is wrong */
    FOVEA_ERROR_MEMORY = 2,   /* host memory ran out, or a thread could not start */
    FOVEA_ERROR_FILE = 3,     /* a file could not be read or written */
    FOVEA_ERROR_MODEL = 4,    /* the model is damaged or of an unknown kind */
    FOVEA_ERROR_PICTURE = 5,  /* the picture is damaged or of an unknown format */
    FOVEA_ERROR_LIMIT = 6,    /* the picture or its file passes a limit */
    FOVEA_ERROR_NETWORK = 7,  /* a download failed */
    FOVEA_ERROR_DEVICE = 8,   /* the device asked for is not there or has no room */
    FOVEA_ERROR_COMPUTE = 9   /* the device failed, or the result is not finite */
} fovea_status;

typedef struct fovea_error {
    fovea_status status;
    char message[1020];
} fovea_error;

/* ---- Settings ---- */

typedef enum fovea_backend {
    FOVEA_BACKEND_AUTO = 0,
    FOVEA_BACKEND_CPU = 1,
    FOVEA_BACKEND_VULKAN = 2,
    FOVEA_BACKEND_CUDA = 3
} fovea_backend;

typedef enum fovea_fit {
    FOVEA_FIT_STRETCH = 0,  /* as transformers */
    FOVEA_FIT_LETTERBOX = 1 /* as llama.cpp: the aspect ratio is kept, with black bars */
} fovea_fit;

typedef enum fovea_precision {
    FOVEA_PRECISION_AUTO = 0, /* 16-bit products; 32-bit sums, norms and residual */
    FOVEA_PRECISION_F32 = 1,
    FOVEA_PRECISION_INT8 = 2 /* 8-bit products on a CPU where they are faster; elsewhere as AUTO */
} fovea_precision;

typedef enum fovea_pooling {
    FOVEA_POOL_NONE = 0,
    FOVEA_POOL_CLS = 1, /* the class token alone */
    FOVEA_POOL_MEAN = 2 /* the mean of the grid's rows; a class token is left out */
} fovea_pooling;

typedef enum fovea_log_level {
    FOVEA_LOG_WARNING = 0, /* the user should know: a fallback, a slow path */
    FOVEA_LOG_INFO = 1,
    FOVEA_LOG_DEBUG = 2
} fovea_log_level;

/* Strings are only read during the call that takes the settings. Callbacks run on the calling thread. */
typedef struct fovea_settings {
    const char *device;        /* a list in order of preference; NULL is "auto" */
    const char *engine_device; /* the cards that a text engine uses or will use; may be NULL */
    fovea_backend backend;
    fovea_fit fit;
    fovea_precision precision;
    fovea_pooling pool;
    int max_tokens;      /* default 1024; 0 is the model's own limit. Fixed-size models ignore it */
    int min_tokens;      /* default 0, the model's own limit, lowered to max_tokens if that is less */
    int threads;         /* default 0: the cores that affinity and cgroup limits allow */
    int vram_budget_mib; /* the most device memory to allocate; default 0, whatever is free */
    int vulkan_tier; /* the highest tier of shaders to use, 1 to 3; default 0, the best that the device has */
    int profile;     /* nonzero: time each kind of step, see fovea_encoder_stages */
    void *user;      /* handed to the callbacks */
    void (*log)(void *user, fovea_log_level level, const char *line);
    /* Download progress. `total` is 0 while unknown; the last call for a file has done == total. */
    void (*progress)(void *user, const char *file, uint64_t done, uint64_t total);
    int cuda_tier; /* likewise for CUDA's kernels: 1 Turing, 2 Ampere, 3 Hopper */
    /* The most tokens that pictures of one fovea_encode_many share a pass with; default 0, the token limit. A
     * GPU takes more than that limit only as far as it has memory to spare. */
    int batch_tokens;
    int normalize; /* nonzero: each output row is scaled to length 1, after pooling */
    int reserved[29];
} fovea_settings;

FOVEA_API void fovea_default_settings(fovea_settings *settings);

/* Sets one setting from text, by the name of its command-line option: ("max-tokens", "300"). The names are
 * device, engine-device, backend, fit, precision, pool, normalize (0 or 1), max-tokens, min-tokens, threads,
 * batch-tokens, vulkan-tier, cuda-tier and vram-budget.
 * `settings` may keep pointing at `value`. */
FOVEA_API fovea_status fovea_settings_set(fovea_settings *settings, const char *name, const char *value,
                                          fovea_error *error);

/* Applies FOVEA_DEVICE, FOVEA_MAX_TOKENS and the like, one variable for each name above. */
FOVEA_API fovea_status fovea_settings_from_environment(fovea_settings *settings, fovea_error *error);

/* ---- Pictures ---- */

/* A decoded picture: upright, 8-bit RGB, transparency laid over white. It keeps no pointer to its source. */
typedef struct fovea_picture fovea_picture;

/* The format is told from the content. */
FOVEA_API fovea_status fovea_picture_from_file(const char *path, fovea_picture **picture, fovea_error *error);
FOVEA_API fovea_status fovea_picture_from_bytes(const void *bytes, size_t size, fovea_picture **picture,
                                                fovea_error *error);
/* `channels`: 1 grey, 2 grey and alpha, 3 RGB, 4 RGBA (not premultiplied). `stride` is in bytes; 0 means
 * width * channels. */
FOVEA_API fovea_status fovea_picture_from_pixels(const uint8_t *pixels, int width, int height, int channels,
                                                 size_t stride, fovea_picture **picture, fovea_error *error);
FOVEA_API int fovea_picture_width(const fovea_picture *picture);
FOVEA_API int fovea_picture_height(const fovea_picture *picture);
FOVEA_API void fovea_picture_close(fovea_picture *picture);

/* ---- Models ---- */

/* A model's description, without its weights. A model's name is an mmproj GGUF file, a Hugging Face
 * checkpoint folder, or "hf:OWNER/NAME[/FILE]", which is downloaded if the cache lacks it. */
typedef struct fovea_model fovea_model;

typedef struct fovea_model_info {
    const char *path;         /* the local file or folder */
    const char *family;       /* "qwen3vl_merger", "vit", "dinov2" */
    const char *format;       /* "gguf" or "safetensors" */
    const char *weight_types; /* "BF16", "Q8_0 F16 F32": by falling share */
    uint64_t parameters;      /* of the vision tensors */
    uint64_t weight_bytes;    /* of the vision tensors, as stored */
    int blocks, tower_width, heads, feed_forward_width, patch_size;
    int row_width;              /* floats in an output row, deepstack parts included */
    int deepstack_parts;        /* parts after the main one, each row_width / (1 + deepstack_parts) wide */
    int min_tokens, max_tokens; /* the model's own limits */
} fovea_model_info;

/* The shape of one picture's output. Rows are `leading` class tokens, then the cells row by row:
 * tokens = leading + columns * rows. A pooled picture is one cell. */
typedef struct fovea_grid {
    int tokens, columns, rows, leading;
    int row_width;
    int pixel_width, pixel_height; /* the picture as the network sees it */
    /* A model that cuts a picture into tiles gives them row by row and then an overview of the whole, each
     * `tile_tokens` cells in a square, all stacked in one grid. With 0 by 0 tiles there is only the overview.
     * `tile_tokens` is 0 for other models. */
    int tile_columns, tile_rows, tile_tokens;
    int reserved[6];
} fovea_grid;

FOVEA_API fovea_status fovea_model_open(const char *name, const fovea_settings *settings, fovea_model **model,
                                        fovea_error *error);
/* Lives as long as the model. Later releases may add fields at its end. */
FOVEA_API const fovea_model_info *fovea_model_describe(const fovea_model *model);
/* The grid that a picture of this size gets under the settings that the model was opened with. */
FOVEA_API fovea_status fovea_model_grid(const fovea_model *model, int width, int height, fovea_grid *grid,
                                        fovea_error *error);
FOVEA_API void fovea_model_close(fovea_model *model);

/* Downloads "hf:OWNER/NAME[/FILE]" into the Hugging Face cache, or brings it up to date, and writes the
 * local file or folder to `path`. Only the callbacks of `settings` are used. */
FOVEA_API fovea_status fovea_pull(const char *name, const fovea_settings *settings, char *path,
                                  size_t path_size, fovea_error *error);

/* ---- Encoders ---- */

/* A model loaded on a device. */
typedef struct fovea_encoder fovea_encoder;

typedef struct fovea_encoder_info {
    fovea_backend backend; /* never FOVEA_BACKEND_AUTO */
    const char *device;    /* the device's own name */
    const char *kernels;   /* "avx2 int16", "tier 2, 16x16x16 matrices" */
    int threads;
    uint64_t device_bytes;   /* device memory allocated; 0 on the CPU */
    uint64_t streamed_bytes; /* weights that are sent to the device for each picture */
    const char *address;     /* the card's PCI address, "0000:03:00.0"; empty for the CPU or if unknown */
    const char *reason;      /* one sentence on why this device was taken */
} fovea_encoder_info;

typedef struct fovea_rows {
    fovea_grid grid;
    const float *values; /* [tokens, row_width]; the encoder's, until it next encodes or is closed */
} fovea_rows;

/* Where the time of the last call that encoded went. */
typedef struct fovea_stage {
    const char *name;
    double milliseconds;
    double flop; /* useful floating-point operations; 0 where they are not counted */
} fovea_stage;

/* `settings` may be NULL for the defaults, here and above. */
FOVEA_API fovea_status fovea_encoder_open(const char *model_name, const fovea_settings *settings,
                                          fovea_encoder **encoder, fovea_error *error);
/* Both live as long as the encoder. Later releases may add fields at the end of the info. */
FOVEA_API const fovea_model *fovea_encoder_model(const fovea_encoder *encoder);
FOVEA_API const fovea_encoder_info *fovea_encoder_describe(const fovea_encoder *encoder);
/* The same picture, model, settings and device give the same bytes, whatever the thread count. The encoder
 * stays usable after a failure. */
FOVEA_API fovea_status fovea_encode(fovea_encoder *encoder, const fovea_picture *picture, fovea_rows *rows,
                                    fovea_error *error);
/* Encodes any number of pictures, several in a pass, which is faster on a GPU; see batch_tokens. Each gets
 * the bytes that fovea_encode gives it. `rows` has `count` elements, and so has `errors` unless it is NULL.
 * A picture that fails has NULL values and its own error; the others are still encoded, and their errors say
 * FOVEA_OK. Returns the status of the first that failed. The encoder holds all the rows at once. */
FOVEA_API fovea_status fovea_encode_many(fovea_encoder *encoder, fovea_picture *const *pictures, size_t count,
                                         fovea_rows *rows, fovea_error *errors);
/* Returns the number of stages: "resize" and "tower", then with settings.profile the parts of the tower.
 * They are the encoder's, until it next encodes. */
FOVEA_API size_t fovea_encoder_stages(const fovea_encoder *encoder, const fovea_stage **stages);
FOVEA_API void fovea_encoder_close(fovea_encoder *encoder);

#ifdef __cplusplus
}
#endif

#endif
