/* What the parts of nvprof's output share while they print one process. */
#pragma once

#include <math.h>

#include "analyze/links.h"
#include "analyze/tally.h"
#include "render/nvprof/table.h"

typedef struct tkn_nvprof_page {
    const tkn_trace *trace;
    const tkn_nvprof_view *view;
    FILE *file;
    tkn_nvprof_table table;
    bool failed;  /* an allocation did */
    char **names; /* as they are printed, each made on first use */
    tkn_links links;
    tkn_groups launched; /* the activities of each call */
    uint32_t *total_of;  /* for each name, its place in the section being counted plus one */

    uint16_t process;
    int64_t pid;                                  /* for banners */
    tkn_rows activities, calls, ranges, counters; /* the process's, in order of start */
} tkn_nvprof_page;

enum { TKN_NVPROF_EVERY_DEVICE = -1 };

/* nvprof tells ranges apart by this much of their names, and cuts a launch's line here. */
enum { TKN_NVPROF_NAME_BYTES = 255 };

const char *tkn_nvprof_name(tkn_nvprof_page *page, uint32_t name);

/* The name, or "<unnamed>". */
const char *tkn_nvprof_given_name(tkn_nvprof_page *page, uint32_t name);

/* Replaces the text with one such as "Tesla V100 (0)". */
const char *tkn_nvprof_device(tkn_nvprof_page *page, uint8_t device, tkn_text *text);

static inline bool tkn_nvprof_is_migration(const tkn_trace *trace, uint32_t activity)
{
    return tkn_trace_shape(trace, trace->activities.shape[activity])->flags & TKN_SHAPE_MIGRATION;
}

static inline bool tkn_nvprof_shows_call(const tkn_nvprof_page *page, uint32_t call)
{
    return page->trace->calls.flags[call] & TKN_SPAN_DRIVER ? !page->view->no_driver
                                                            : !page->view->no_runtime;
}

tkn_status tkn_nvprof_summary(tkn_nvprof_page *page, int device);
tkn_status tkn_nvprof_ranges(tkn_nvprof_page *page);
tkn_status tkn_nvprof_unified(tkn_nvprof_page *page, int device);
tkn_status tkn_nvprof_timeline(tkn_nvprof_page *page);
