/* Parses and applies what-ifs, such as "no-syncs,kernel:gemm=2". */
#include <math.h>
#include <string.h>

#include "analyze/explain/replay.h"
#include "base/units.h"

typedef enum subject {
    NO_SYNCS,
    NO_ALLOCATIONS,
    GRAPHS,
    PINNED,
    HOST,
    KERNELS,
    KERNEL,
    FAMILY
} subject;

static const char *const subjects[] = {"no-syncs", "no-allocations", "graphs", "pinned", "host",
                                       "kernels",  "kernel",         "family", NULL};

typedef struct term {
    subject about;
    const char *which; /* part of a kernel's name */
    int family;
    double factor;
} term;

static tkn_status parse_factor(char *text, double *factor)
{
    const size_t length = strlen(text);
    if (length > 0 && text[length - 1] == 'x')
        text[length - 1] = '\0';
    if (tkn_parse_real(text, factor) != TKN_OK || !(*factor >= 1e-3) || !isfinite(*factor))
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "the value after = must be a speed-up factor, such as 2 or 0.5");
    return TKN_OK;
}

static tkn_status parse_family(term *own)
{
    const char *names[TKN_FAMILIES + 1] = {NULL};
    memcpy(names, tkn_family_names, sizeof tkn_family_names);
    return tkn_string_choose(own->which, names, "family", &own->family);
}

/* Modifies the text. */
static tkn_status parse(char *text, term *own)
{
    char *factor = strrchr(text, '='), *which = strchr(text, ':');
    if (factor)
        *factor++ = '\0';
    if (which && (!factor || which < factor))
        *which++ = '\0';
    else
        which = NULL;
    int about;
    TKN_TRY(tkn_string_choose(text, subjects, "change", &about));
    *own = (term){about, which};
    if ((about >= KERNEL) != (which && *which) || (about >= HOST) != (factor != NULL) ||
        (which && !*which))
        return TKN_FAIL(TKN_ERROR_INPUT, "write it as %s%s%s", subjects[about],
                        about >= KERNEL ? ":NAME" : "", about >= HOST ? "=TIMES_AS_FAST" : "");
    if (factor)
        TKN_TRY(parse_factor(factor, &own->factor));
    return about == FAMILY ? parse_family(own) : TKN_OK;
}

static bool change_task(tkn_change *change, const term *own, size_t task)
{
    const tkn_timeline *gpu = change->gpu;
    const tkn_name_info *info = tkn_task_info(gpu, task);
    const tkn_shape *shape = tkn_task_shape(gpu, task);
    if (own->about == PINNED) {
        const bool pageable = tkn_shape_is_pageable(shape);
        if (pageable)
            tkn_change_pin(change, task);
        return pageable;
    }
    const bool chosen = own->about == KERNELS ? gpu->tasks.items[task].cause == TKN_CAUSE_COMPUTE
                        : own->about == KERNEL
                            ? strcasestr(info->demangled, own->which) != NULL
                            : own->about == FAMILY && info->family == own->family;
    change->task_ns[task] /= chosen ? own->factor : 1;
    return chosen;
}

static void change_call(tkn_change *change, const term *own, size_t index)
{
    const tkn_api_call *call = &change->gpu->calls.items[index];
    if (own->about == NO_ALLOCATIONS && call->api == TKN_API_ALLOC)
        tkn_change_drop_call(change, index);
    else if (own->about == HOST)
        change->code_ns[index] /= own->factor;
}

static tkn_status apply(tkn_change *change, const term *own)
{
    const tkn_timeline *gpu = change->gpu;
    bool any = false;
    if (own->about == GRAPHS)
        tkn_change_graph(change);
    if (own->about == NO_SYNCS)
        tkn_change_drop_syncs(change);
    for (size_t call = gpu->first_call; call < gpu->end_call; call++)
        change_call(change, own, call);
    for (size_t task = gpu->first; task < gpu->end; task++)
        any |= change_task(change, own, task);
    /* A name that matches nothing is likely a typo. A what-if with nothing to remove gives 1. */
    return any || !own->which
               ? TKN_OK
               : TKN_FAIL(TKN_ERROR_INPUT,
                          "no %s %s ran in the steady span; `truekern report` lists what did",
                          own->about == KERNEL ? "kernel with a name like" : "kernel of the family",
                          own->which);
}

tkn_status tkn_change_ask(tkn_change *change, const char *question)
{
    char *copy = strdup(question), *rest = copy;
    tkn_status status = copy ? TKN_OK : TKN_NO_MEMORY();
    for (char *text; status == TKN_OK && (text = strsep(&rest, ","));) {
        term own;
        status = parse(text + strspn(text, " "), &own);
        if (status == TKN_OK && change)
            status = apply(change, &own);
    }
    free(copy);
    return status == TKN_OK ? TKN_OK
                            : TKN_FAIL(status, "what if %s: %s", question, tkn_error_message());
}

tkn_status tkn_what_if_check(const char *question)
{
    return tkn_change_ask(NULL, question);
}
