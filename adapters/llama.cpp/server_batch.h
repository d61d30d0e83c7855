#ifndef FV_MTMD_SERVER_BATCH_H
#define FV_MTMD_SERVER_BATCH_H

/* The most tokens that llama-server was told to take at once. LONG_MAX if it was not, or in another program.
 * libmtmd's interface shows this only when a picture is fed, and build 9222 does not survive a failure then.
 */
long fv_server_batch_limit(void);

#endif
