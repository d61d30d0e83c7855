/* What the adapter calls in llama.cpp and libfovea. Both are found at the first use, not at link time. */
#ifndef FV_MTMD_IMPORTS_H
#define FV_MTMD_IMPORTS_H

#include <gguf.h>
#include <mtmd-helper.h>
#include <mtmd.h>

#include "fovea.h"
#include "llama_facts.h"

/* clang-format off */
#define FV_LLAMA_IMPORTS(X) \
    X(llama_decode) X(llama_n_batch) X(llama_n_ubatch) X(llama_set_causal_attn) X(llama_tokenize) \
    X(llama_model_get_vocab) X(llama_model_n_embd_inp) X(llama_model_rope_type) \
    X(llama_vocab_bos) X(llama_vocab_eos) X(llama_vocab_get_add_bos) X(llama_vocab_get_add_eos) \
    X(ggml_backend_dev_count) X(ggml_backend_dev_get) X(ggml_backend_dev_get_props) X(ggml_backend_dev_by_type) \
    X(gguf_init_from_file) X(gguf_find_key) X(gguf_get_kv_type) X(gguf_get_val_bool) X(gguf_free)

#define FV_FOVEA_IMPORTS(X) \
    X(fovea_default_settings) X(fovea_settings_from_environment) \
    X(fovea_picture_from_bytes) X(fovea_picture_from_pixels) X(fovea_picture_width) X(fovea_picture_height) \
    X(fovea_picture_close) X(fovea_model_open) X(fovea_model_describe) X(fovea_model_grid) X(fovea_model_close) \
    X(fovea_encoder_open) X(fovea_encoder_model) X(fovea_encoder_describe) X(fovea_encode) X(fovea_encoder_stages) \
    X(fovea_encoder_close)
/* clang-format on */

#define FV_IMPORT_FIELD(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct fv_imports {
    FV_LLAMA_IMPORTS(FV_IMPORT_FIELD)
    FV_FOVEA_IMPORTS(FV_IMPORT_FIELD)
    /* Exported by libllama but not in its headers, so they may be NULL. */
    int32_t (*llama_model_n_devices)(const struct llama_model *model);
    ggml_backend_dev_t (*llama_model_get_device)(const struct llama_model *model, int index);
} fv_imports;

extern fv_imports fv;

/* Ends the process unless its llama.cpp is the one that the adapter was built for. Whatever takes or returns
 * one of llama.cpp's structs, or makes an object, calls this or fv_import before anything else. */
void fv_check_identity(void);
/* The same, and fills `fv`. */
void fv_import(void);

/* The path of the loaded library whose file name starts with `name`, or NULL. */
const char *fv_loaded_library(const char *name);

#endif
