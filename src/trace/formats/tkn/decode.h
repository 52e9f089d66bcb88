/* The records of a .tkn file to a trace. */
#pragma once

#include "trace/trace.h"

typedef struct tkn_decoder tkn_decoder;

/* It adds the file's process. */
tkn_status tkn_decoder_create(tkn_trace *trace, tkn_decoder **decoder);

/* Takes one chunk's records. On failure `*used` is where the bad record starts. */
tkn_status tkn_decode_chunk(tkn_decoder *decoder, const unsigned char *bytes, size_t length,
                            size_t *used);

/* Ends the ranges that are still open. `whole` says whether the recorder had finished. */
tkn_status tkn_decoder_finish(tkn_decoder *decoder, bool *whole);
void tkn_decoder_free(tkn_decoder *decoder);
