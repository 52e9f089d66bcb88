/* What the stages of a diff share. Every array of two is indexed by side. */
#pragma once

#include "analyze/diff.h"

/* Runs of one program on a shared host differ by about this much. */
static const double tkn_usual_noise = 0.1;

enum { TKN_BEFORE, TKN_AFTER, TKN_SIDES };

static const char *const tkn_side_words[TKN_SIDES] = {"before", "after"};

/* A kernel, copy or memset. The side that lacks it has no name and no calls. */
typedef struct tkn_match {
    const char *name[TKN_SIDES], *kind;
    double calls[TKN_SIDES], total_ns[TKN_SIDES]; /* over the steady span */
} tkn_match;

typedef enum tkn_basis {
    TKN_BASIS_NONE,    /* nothing shows how much work one side did against the other */
    TKN_BASIS_STEPS,   /* a step against a step */
    TKN_BASIS_KERNELS, /* scaled until shared kernels run equally often */
    TKN_BASIS_SPANS,   /* no steps, and shared kernels run equally often */
} tkn_basis;

typedef struct tkn_diffing {
    const json_t *sides[TKN_SIDES];
    TKN_VEC(tkn_match) matches;
    tkn_basis basis;
    double units[TKN_SIDES]; /* what a side's totals are divided by */
    bool per_step;           /* a unit is a step of at least one side */
    bool doubted;            /* the two sides' units may not be the same work */
    json_t *document;
    bool failed; /* for want of memory, while the document was built */
} tkn_diffing;

/* In the order of running. */
tkn_status tkn_diffing_match(tkn_diffing *self);
void tkn_diffing_align(tkn_diffing *self);
void tkn_diffing_add_tables(tkn_diffing *self);
void tkn_diffing_add_words(tkn_diffing *self);
void tkn_diffing_add_finding(tkn_diffing *self);

void tkn_diffing_set(tkn_diffing *self, json_t *row, const char *key, json_t *value);
void tkn_diffing_warn(tkn_diffing *self, const char *format, ...) TKN_PRINTF(2, 3);

/* The part that moved furthest in the direction of `sign`, other than `but`; NULL if none did. */
const json_t *tkn_diffing_largest_part(const tkn_diffing *self, double sign, const json_t *but);

/* 0 when no step was found. */
double tkn_diffing_steps(const tkn_diffing *self, int side);

/* Whether both sides give this member of `source`, and differently. */
bool tkn_diffing_sources_differ(const tkn_diffing *self, const char *key);

/* Whether two counts a unit differ by more than the edges of a span could make them. */
bool tkn_diffing_counts_differ(const tkn_diffing *self, double before, double after);
