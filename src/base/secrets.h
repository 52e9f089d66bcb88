/* Finds passwords, tokens and keys in text, and puts *** in their place. It needs only libc. */
#pragma once

#include "base/text.h"
#include "base/vec.h"

#define TKN_MASK "***"

/* The values that are masked wherever they appear. All zeros is ready for use, and takes those of
 * the environment's secret variables when it is first used. */
typedef struct tkn_secrets {
    tkn_text values; /* each is ended by a NUL */
    bool has_environment;
} tkn_secrets;

/* Adds the secrets that a command spells out, since its output may repeat them. */
void tkn_secrets_learn(tkn_secrets *secrets, const char *command);
void tkn_secrets_free(tkn_secrets *secrets);

/* Adds the text with its secrets masked. */
void tkn_secrets_mask(tkn_secrets *secrets, const char *text, tkn_text *out);

/* The same for one command line or message. */
void tkn_text_add_masked(tkn_text *out, const char *text);

/* Adds the words as a shell would read them, and masked. */
void tkn_text_add_command(tkn_text *out, const tkn_words *command);

/* For a name, by which things are told apart. Each mask ends in four digits of a hash, so different
 * names stay different. `key`, which may be NULL, is the parameter that the name is the value of.
 * Returns false, and adds nothing, when there is no secret. */
bool tkn_secrets_mask_name(tkn_secrets *secrets, const char *key, const char *name, tkn_text *out);
