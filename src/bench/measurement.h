/* The state of one tkn_bench_run, which bench.c and device_time.c share. */
#pragma once

#include "bench/cupti_overhead.h"

typedef struct tkn_measurement {
    tkn_workload *workload;
    tkn_device *device;
    tkn_bench_opts opts;
    tkn_loop_times per_call;
    tkn_result *common; /* the fields that all modes share */
    tkn_results modes;
    struct tkn_capture *capture;
    tkn_text no_cupti; /* why CUPTI is not used; empty while it is */
    tkn_inspection inspection;
    tkn_cupti_attached attached;
    double writeback_ns;
    /* Short kernel-mode runs, by cache state, that give the other modes their device time. */
    tkn_result *short_runs[TKN_L2_WARM + 1];
} tkn_measurement;

tkn_result *tkn_measurement_new_result(const tkn_measurement *self, tkn_mode mode, tkn_l2 l2);
tkn_status tkn_measurement_check(tkn_measurement *self, bool called_once, tkn_result *result);
tkn_status tkn_measurement_sample(tkn_measurement *self, const tkn_timer_ops *ops,
                                  const tkn_bench_opts *opts, tkn_result *result);
tkn_status tkn_measure_device_time(tkn_measurement *self);
tkn_status tkn_timer_create(tkn_measurement *self, const tkn_timer_ops *ops, tkn_timer *timer);
void tkn_timer_free(tkn_timer *timer);
