/* Google Benchmark's JSON. A case's time is the median `real_time` of its repetitions, which is
 * the manual time where the benchmark sets one. */
#include <string.h>

#include "results/read/readers.h"

static tkn_status read_time(const json_t *run, double *time_ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    const char *unit = tkn_json_get_string(run, "time_unit");
    const json_t *time = json_object_get(run, "real_time");
    int power = 0;
    if (unit)
        TKN_TRY(tkn_string_choose(unit, units, "time_unit", &power));
    if (!json_is_number(time) && !json_is_null(time))
        return TKN_FAIL(TKN_ERROR_INPUT, "real_time is not a number");
    *time_ns = tkn_json_get_number(run, "real_time") * pow(1000, power);
    return TKN_OK;
}

static const char *reason(const json_t *run, const char *flag, const char *message)
{
    if (!json_is_true(json_object_get(run, flag)))
        return NULL;
    return *tkn_json_get_text(run, message) ? tkn_json_get_text(run, message) : "no reason given";
}

/* With --benchmark_report_aggregates_only, these are all that there is. */
typedef struct aggregates {
    double median_ns, mean_ns, stddev_ns, repetitions;
} aggregates;

static tkn_status add_run(const json_t *run, tkn_reading *reading, tkn_doubles *times_ns,
                          aggregates *found)
{
    const char *failure = reason(run, "error_occurred", "error_message");
    const char *skip = reason(run, "skipped", "skip_message");
    reading->failure = failure ? failure : reading->failure;
    reading->skip = skip ? skip : reading->skip;
    if (failure || skip)
        return TKN_OK;
    double time_ns;
    TKN_TRY(read_time(run, &time_ns));
    const char *aggregate = tkn_json_get_string(run, "aggregate_name");
    if (!aggregate) {
        reading->bytes = fmax(reading->bytes, tkn_json_get_number(run, "max_bytes_used"));
        return isnan(time_ns) ? TKN_OK : TKN_VEC_PUSH(times_ns, time_ns);
    }
    found->repetitions = tkn_json_get_number(run, "repetitions");
    if (strcmp(aggregate, "median") == 0)
        found->median_ns = time_ns;
    else if (strcmp(aggregate, "mean") == 0)
        found->mean_ns = time_ns;
    else if (strcmp(aggregate, "stddev") == 0)
        found->stddev_ns = time_ns;
    return TKN_OK;
}

static tkn_status add_case(tkn_readings *readings, const char *name, const json_t *runs)
{
    tkn_reading reading = {name, .timer = "host", TKN_NO_FIGURES};
    aggregates found = {NAN, NAN, NAN, NAN};
    TKN_AUTO_FREE tkn_doubles times_ns = {0};
    tkn_status status = TKN_OK;
    for (size_t i = 0; status == TKN_OK && i < json_array_size(runs); i++)
        status = add_run(json_array_get(runs, i), &reading, &times_ns, &found);
    if (status == TKN_OK)
        status = tkn_reading_summarize(&reading, times_ns.items, times_ns.count);
    if (times_ns.count == 0) {
        reading.time_ns = isnan(found.median_ns) ? found.mean_ns : found.median_ns;
        reading.error = 1.25 * found.stddev_ns / sqrt(found.repetitions) / reading.time_ns;
    }
    return status == TKN_OK ? tkn_readings_add(readings, reading)
                            : TKN_FAIL(status, "%s: %s", name, tkn_error_message());
}

/* Repetitions may be interleaved with those of other cases. */
static tkn_status group(const json_t *runs, json_t *cases)
{
    for (size_t i = 0; i < json_array_size(runs); i++) {
        json_t *run = json_array_get(runs, i);
        const char *name = tkn_json_get_string(run, "run_name");
        name = name ? name : tkn_json_get_string(run, "name");
        if (!name)
            return TKN_FAIL(TKN_ERROR_INPUT, "benchmarks[%zu] has no name", i);
        if (json_object_get(run, "big_o") || json_object_get(run, "rms"))
            continue;
        if (!json_object_get(cases, name))
            json_object_set_new(cases, name, json_array());
        if (json_array_append(json_object_get(cases, name), run) != 0)
            return TKN_NO_MEMORY();
    }
    return TKN_OK;
}

static tkn_status read_file(json_t *values, tkn_readings *readings)
{
    const json_t *document = json_array_get(values, 0);
    const json_t *context = json_object_get(document, "context");
    tkn_readings_note(readings, "host", json_object_get(context, "host_name"));
    tkn_readings_note(readings, "CPU threads", json_object_get(context, "num_cpus"));
    tkn_readings_note(readings, "CPU scaling", json_object_get(context, "cpu_scaling_enabled"));
    tkn_readings_note(readings, "library", json_object_get(context, "library_version"));
    tkn_readings_note(readings, "library build", json_object_get(context, "library_build_type"));

    json_t *cases = json_object(), *runs;
    const char *name;
    tkn_status status = group(json_object_get(document, "benchmarks"), cases);
    json_object_foreach (cases, name, runs)
        status = status == TKN_OK ? add_case(readings, name, runs) : status;
    json_decref(cases);
    return status;
}

static bool knows(const json_t *first)
{
    const json_t *runs = json_object_get(first, "benchmarks");
    return json_is_array(runs) && (json_object_get(first, "context") ||
                                   json_object_get(json_array_get(runs, 0), "real_time"));
}

const tkn_reader tkn_reader_gbench = {"Google Benchmark", knows, read_file};
