/* nvbench's JSON, version 1. A case is a state, and its time is the mean that nvbench's own
 * comparison takes; older releases have no median. Every value is a string. */
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "results/read/readers.h"

/* The first that a state has is taken. */
static const struct measurement {
    const char *timer, *mean, *noise, *samples;
} measurements[] = {
    {"cold events", "nv/cold/time/gpu/mean", "nv/cold/time/gpu/stdev/relative",
     "nv/cold/sample_size"},
    {"batch events", "nv/batch/time/gpu/mean", "", ""},
    {"host", "nv/cpu_only/time/cpu/mean", "nv/cpu_only/time/cpu/stdev/relative",
     "nv/cpu_only/sample_size"},
};

static const json_t *find(const json_t *list, const char *key, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (*wanted && tkn_json_text_is(json_array_get(list, i), key, wanted))
            return json_array_get(list, i);
    return NULL;
}

static double number_in(const json_t *named)
{
    double value;
    const char *text = tkn_json_get_string(named, "value");
    if (!text)
        return tkn_json_get_number(named, "value");
    return tkn_parse_real(text, &value) == TKN_OK ? value : NAN;
}

static const json_t *summary_of(const json_t *state, const char *tag)
{
    const json_t *summary = find(json_object_get(state, "summaries"), "tag", tag);
    return find(json_object_get(summary, "data"), "name", "value");
}

static json_t *params_of(const json_t *state)
{
    json_t *params = json_object(), *axis;
    size_t i;
    json_array_foreach (json_object_get(state, "axis_values"), i, axis) {
        const double number = number_in(axis);
        const char *type = tkn_json_get_text(axis, "type");
        const bool exact = strcmp(type, "float64") == 0 || fabs(number) < 0x1p53;
        json_object_set_new(params, tkn_json_get_text(axis, "name"),
                            strcmp(type, "string") != 0 && exact && isfinite(number)
                                ? tkn_json_number(number)
                                : json_incref(json_object_get(axis, "value")));
    }
    return params;
}

static tkn_status read_time(const json_t *state, tkn_reading *reading)
{
    for (size_t i = 0; i < TKN_COUNT(measurements) && !reading->timer; i++) {
        const struct measurement *kind = &measurements[i];
        const json_t *mean = summary_of(state, kind->mean);
        if (!mean)
            continue;
        reading->timer = kind->timer;
        reading->time_ns = number_in(mean) * 1e9;
        reading->error = number_in(summary_of(state, kind->noise)) /
                         sqrt(number_in(summary_of(state, kind->samples)));
        if (isnan(reading->time_ns))
            return TKN_FAIL(TKN_ERROR_INPUT, "%s: %s is not a number", reading->name, kind->mean);
    }
    return TKN_OK;
}

static tkn_status add_state(tkn_readings *readings, const char *name, const json_t *state)
{
    char device[32];
    snprintf(device, sizeof device, "Device=%.0f", tkn_json_get_number(state, "device"));
    tkn_reading reading = {name, .variant = device, TKN_NO_FIGURES};
    if (json_is_true(json_object_get(state, "is_skipped"))) {
        /* A state that throws is marked as skipped too. */
        const char *reason = tkn_json_get_text(state, "skip_reason");
        *(strstr(reason, "Unexpected error") == reason ? &reading.failure : &reading.skip) = reason;
    }
    TKN_TRY(read_time(state, &reading));
    /* cuDF and its kin add this one. */
    reading.bytes = number_in(summary_of(state, "peak_memory_usage"));
    reading.params = params_of(state);
    const tkn_status status = tkn_readings_add(readings, reading);
    json_decref(reading.params);
    return status;
}

static void note_environment(tkn_readings *readings, const json_t *document, const json_t *version)
{
    const json_t *first = json_array_get(json_object_get(document, "benchmarks"), 0);
    const json_t *used = json_array_get(json_object_get(first, "devices"), 0);
    json_t *device;
    size_t i;
    json_array_foreach (json_object_get(document, "devices"), i, device) {
        if (i > 0 && !json_equal(json_object_get(device, "id"), used))
            continue;
        tkn_readings_note(readings, "GPU", json_object_get(device, "name"));
        tkn_readings_note(readings, "SM clock", json_object_get(device, "sm_default_clock_rate"));
        tkn_readings_note(readings, "ECC", json_object_get(device, "ecc_state"));
    }
    tkn_readings_note(readings, "nvbench",
                      json_object_get(json_object_get(version, "nvbench"), "string"));
}

static tkn_status read_file(json_t *values, tkn_readings *readings)
{
    const json_t *document = json_array_get(values, 0);
    const json_t *version = json_object_get(json_object_get(document, "meta"), "version");
    const double major = tkn_json_get_number(json_object_get(version, "json"), "major");
    if (major > 1)
        return TKN_FAIL(TKN_ERROR_INPUT, "version %g of nvbench's JSON is not known yet", major);
    note_environment(readings, document, version);
    json_t *benchmark, *state;
    size_t i, j;
    json_array_foreach (json_object_get(document, "benchmarks"), i, benchmark) {
        const char *name = tkn_json_get_string(benchmark, "name");
        const json_t *states = json_object_get(benchmark, "states");
        if (!name)
            return TKN_FAIL(TKN_ERROR_INPUT, "benchmarks[%zu] has no name", i);
        if (json_is_object(states) ||
            json_is_object(json_object_get(json_array_get(states, 0), "summaries")))
            return TKN_FAIL(TKN_ERROR_INPUT, "this nvbench is older than version 1 of its JSON");
        json_array_foreach (states, j, state)
            TKN_TRY(add_state(readings, name, state));
    }
    return TKN_OK;
}

static bool knows(const json_t *first)
{
    const json_t *benchmarks = json_object_get(first, "benchmarks");
    return json_object_get(json_array_get(benchmarks, 0), "states") ||
           (benchmarks && json_object_get(first, "devices"));
}

const tkn_reader tkn_reader_nvbench = {"nvbench", knows, read_file};
