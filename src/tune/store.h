/* The SQLite file that keeps tuning results between runs. docs/tune.md describes it. */
#pragma once

#include "base/json.h"

/* The file is opened anew for each use, so a store survives a fork, and follows the file when
 * another process replaces it. */
typedef struct tkn_store {
    char *path; /* NULL if there is no store; its owner frees it */
    bool read_only, is_default;
    /* Once a tuner is open, errors of the file are only reported here. */
    void (*warn)(void *user, tkn_warning code, const char *text);
    void *user;
} tkn_store;

/* From a file's name, "none", or NULL for the default. */
tkn_status tkn_store_locate(tkn_store *store, const char *name);

/* Refuses a file that is not a store or cannot be used, and renames a damaged one. */
tkn_status tkn_store_check(const tkn_store *store);

/* A key has "problem", "alignment", "device", "sm_count", "options" and "versions". A result is its
 * key with more fields. Returns NULL if none is stored. */
json_t *tkn_store_find(const tkn_store *store, const json_t *key);

/* False when it should have been written and was not. */
bool tkn_store_put(const tkn_store *store, const json_t *result);

/* Appends every result. It never moves the file. */
tkn_status tkn_store_list(const tkn_store *store, json_t *results);
