/* A candidate, made ready for one problem by its provider. A new provider is a file in providers/
 * and a line in plan.c. */
#pragma once

#include "tune/result.h"
#include "tune/trial_device.h"

typedef TKN_VEC(tkn_candidate *) tkn_own_candidates;

/* What providers know of the tuner. */
typedef struct tkn_setting {
    tkn_trial_device *trial_device;
    unsigned providers; /* a bit for each that is wanted */
    int sm_count;       /* 0 for the whole card */
    bool deterministic;
    size_t workspace_bytes;
    tkn_own_candidates own;
} tkn_setting;

static inline int tkn_setting_sms(const tkn_setting *setting)
{
    return setting->sm_count ? setting->sm_count : setting->trial_device->device->gpu->sms;
}

typedef struct tkn_launch_args {
    const tkn_operands *operands;
    void *workspace, *stream;
    bool is_trial;
} tkn_launch_args;

typedef struct tkn_plan {
    const struct tkn_provider *provider;
    const tkn_setting *setting;
    tkn_problem shape; /* that the provider computes */
    tkn_problem whole; /* the same, unless our own kernel then applies the epilogue */
    size_t workspace_bytes;
    void *state; /* state_bytes, zeroed */
} tkn_plan;

typedef struct tkn_provider {
    const char *name;
    size_t state_bytes;
    /* Whether it may have candidates. It loads nothing. */
    bool (*serves)(const tkn_setting *setting, const tkn_problem *shape);
    /* Loads what it needs, and adds those versions. */
    tkn_status (*load)(const tkn_setting *setting, json_t *versions);
    /* Adds its candidates, the likeliest winner first. One with no recipe is built by name. */
    tkn_status (*offer)(const tkn_setting *setting, const tkn_problem *shape, tkn_entrants *offers);
    /* Sets the workspace. The recipe may come from a store, so it must be checked. */
    tkn_status (*open)(tkn_plan *plan, const char *recipe);
    tkn_status (*launch)(const tkn_plan *plan, const tkn_launch_args *launch);
    /* Optional. Runs even when open failed. */
    void (*close)(tkn_plan *plan);
} tkn_provider;

extern const tkn_provider tkn_provider_own, tkn_provider_small, tkn_provider_stem,
    tkn_provider_cudnn, tkn_provider_cublaslt, tkn_provider_cutlass, tkn_provider_cpu;

/* What our kernels and CUTLASS's for tensor cores both need: a forward pass of one group, in half
 * precision and NHWC, whose output can be written in 16-byte vectors. */
bool tkn_suits_tensor_kernels(const tkn_problem *shape);

tkn_status tkn_refuse_recipe(const char *recipe);

/* From names with commas between; NULL is all. */
tkn_status tkn_providers_parse(const char *names, unsigned *providers);

/* Adds the versions of the providers that serve the shape, and why others of them do not load. */
void tkn_providers_load(const tkn_setting *setting, const tkn_problem *shape, json_t *versions,
                        json_t *unavailable);

/* Adds each candidate's recipe under its name, in the order in which to try them. A provider that
 * fails to list its candidates joins `unavailable`. */
tkn_status tkn_providers_offer(const tkn_setting *setting, const tkn_problem *shape,
                               json_t *unavailable, tkn_entrants *entrants);

/* The site's trials must be locked for this. */
tkn_status tkn_plan_open(const tkn_setting *setting, const tkn_problem *shape, const char *recipe,
                         tkn_plan **plan);
tkn_status tkn_plan_launch(const tkn_plan *plan, const tkn_launch_args *launch);
void tkn_plan_close(tkn_plan *plan);

/* Whether this thread is inside a caller's candidate. */
bool tkn_own_candidate_is_running(void);
