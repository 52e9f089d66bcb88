/* One {args, kwargs} of a config, and the argument lists that its macros stand for. */
#pragma once

#include "base/vec.h"
#include "ops/param/reader.h"

typedef enum tkn_iterator {
    TKN_ITERATOR_DEFAULT,
    TKN_ITERATOR_RANGE,
    TKN_ITERATOR_EMBEDDING,
} tkn_iterator;

/* A place in the pattern that takes each value of a list or a range in turn. */
typedef struct tkn_axis {
    json_t *holder;
    const char *key; /* NULL when the holder is a shape, and `side` says where */
    size_t side;
    json_t *choices; /* NULL for a range */
    json_int_t first, step;
    double count;
} tkn_axis;

typedef struct tkn_side_copy {
    size_t to_arg, to_side, from_arg, from_side;
} tkn_side_copy;

typedef struct tkn_variant {
    json_t *pattern;
    TKN_VEC(tkn_axis) axes; /* the last changes fastest */
    TKN_VEC(tkn_side_copy) copies;
    double count;  /* a double, since it can pass 2^64 before it is refused */
    double before; /* the sum of the counts of the variants before it */
} tkn_variant;

/* Checks and counts `source`, which it takes over and changes. Free the variant either way. */
tkn_status tkn_variant_read(tkn_param_reader *reader, json_t *source, tkn_iterator iterator,
                            tkn_variant *variant);

/* NULL without memory. */
json_t *tkn_variant_expand(const tkn_variant *variant, size_t index);
void tkn_variant_free(tkn_variant *variant);
