/* Audio and video, which fovea does not encode: each question gets a no, and each constructor fails.
 * The functions that need what was never constructed are left to fallback.h. */
#include "imports.h"
#include "log.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

#define ANSWER(type, name, parameters, answer)                                                               \
    type name parameters {                                                                                   \
        fv_check_identity();                                                                                 \
        return answer;                                                                                       \
    }
#define ZEROS(type, name, parameters) ANSWER(struct type, name, parameters, (struct type){0})
#define REFUSE(type, name, parameters)                                                                       \
    ANSWER(struct type *, name, parameters,                                                                  \
           FV_FAILED(NULL, "fovea handles no audio or video; " FV_WITHOUT_FOVEA))
#define IGNORE(name, parameters)                                                                             \
    void name parameters {}

/* clang-format off */
ANSWER(bool, mtmd_support_audio, (const mtmd_context *ctx), false)
ANSWER(int, mtmd_get_audio_sample_rate, (const mtmd_context *ctx), -1)

#ifdef FV_HAS_mtmd_bitmap_set_mergeable
IGNORE(mtmd_bitmap_set_mergeable, (mtmd_bitmap *bitmap, bool mergeable))
#endif
#ifdef FV_HAS_mtmd_bitmap_set_transcript
IGNORE(mtmd_bitmap_set_transcript, (mtmd_bitmap *bitmap, const char *transcript))
#endif
#ifdef FV_HAS_mtmd_bitmap_is_voice
ANSWER(bool, mtmd_bitmap_is_voice, (const mtmd_bitmap *bitmap), false)
#endif

#ifdef FV_HAS_mtmd_helper_init_opt_default
ZEROS(mtmd_helper_init_opt, mtmd_helper_init_opt_default, (void))
#endif
#ifdef FV_HAS_mtmd_get_video_config
ZEROS(mtmd_video_config, mtmd_get_video_config,
      (const mtmd_context *ctx, int32_t src_width, int32_t src_height, int32_t src_n_frames, float src_fps))
#endif
#ifdef FV_HAS_mtmd_helper_video_init
ANSWER(bool, mtmd_helper_support_video, (const mtmd_context *ctx), false)
ZEROS(mtmd_helper_video_init_params, mtmd_helper_video_init_params_default, (void))
REFUSE(mtmd_helper_video, mtmd_helper_video_init,
       (const mtmd_context *mctx, const char *path, struct mtmd_helper_video_init_params params))
REFUSE(mtmd_helper_video, mtmd_helper_video_init_from_buf,
       (const mtmd_context *mctx, const unsigned char *buf, size_t len, struct mtmd_helper_video_init_params params))
IGNORE(mtmd_helper_video_free, (mtmd_helper_video *ctx))
#endif

#ifdef FV_HAS_mtmd_audio_stream_init
ANSWER(bool, mtmd_support_audio_stream, (const mtmd_context *ctx), false)
ZEROS(mtmd_audio_stream_params, mtmd_audio_stream_params_default, (void))
REFUSE(mtmd_audio_stream, mtmd_audio_stream_init, (mtmd_context *ctx, struct mtmd_audio_stream_params params))
IGNORE(mtmd_audio_stream_free, (mtmd_audio_stream *stream))
#endif
#ifdef FV_HAS_mtmd_helper_audio_stream_get_logit_bias
ANSWER(int32_t, mtmd_helper_audio_stream_get_logit_bias,
       (const mtmd_context *mctx, const struct llama_model *model, llama_logit_bias *out, int32_t n_max), 0)
#endif
#ifdef FV_HAS_mtmd_helper_resampler_init
REFUSE(mtmd_helper_resampler, mtmd_helper_resampler_init, (int32_t rate_in, int32_t rate_out))
IGNORE(mtmd_helper_resampler_free, (mtmd_helper_resampler *ctx))
#endif

#ifdef FV_HAS_mtmd_gen_audio_get_info
ZEROS(mtmd_gen_audio_info, mtmd_gen_audio_get_info, (const mtmd_context *ctx))
#endif
#ifdef FV_HAS_mtmd_gen_audio_get_voice
ANSWER(const char *, mtmd_gen_audio_voice_name, (const mtmd_context *ctx, int32_t idx), NULL)
REFUSE(mtmd_bitmap, mtmd_gen_audio_get_voice, (const mtmd_context *ctx, const char *name))
#endif
#ifdef FV_HAS_mtmd_gen_audio_g2p
ANSWER(int32_t, mtmd_gen_audio_g2p, (const mtmd_context *ctx, const char *word, char *buf, size_t buf_size), 0)
#endif
#ifdef FV_HAS_mtmd_gen_state_init
ZEROS(mtmd_gen_state_params, mtmd_gen_state_params_default, (void))
REFUSE(mtmd_gen_state, mtmd_gen_state_init, (mtmd_context *ctx, struct mtmd_gen_state_params params))
IGNORE(mtmd_gen_state_free, (mtmd_gen_state *state))
#endif
#ifdef FV_HAS_mtmd_helper_gen_audio_inp_default
ZEROS(mtmd_helper_gen_audio_inp, mtmd_helper_gen_audio_inp_default, (void))
#endif
#ifdef FV_HAS_mtmd_helper_gen_audio_init
REFUSE(mtmd_helper_gen_audio, mtmd_helper_gen_audio_init, (struct llama_context *lctx, mtmd_context *mctx))
IGNORE(mtmd_helper_gen_audio_reset, (mtmd_helper_gen_audio *ctx))
IGNORE(mtmd_helper_gen_audio_free, (mtmd_helper_gen_audio *ctx))
#endif
/* clang-format on */

/* NOLINTEND(misc-unused-parameters) */
