/* pytest-benchmark's JSON. A case's time is the median of its rounds, in seconds. */
#include <string.h>

#include "results/read/readers.h"

/* Without the folders, which differ between two checkouts that are run from one place. */
static const char *short_name(const char *node)
{
    const char *end = strstr(node, "::"), *name = node;
    for (const char *at = node; end && at < end; at++)
        name = *at == '/' ? at + 1 : name;
    return name;
}

static tkn_status add_case(tkn_readings *readings, const json_t *test, size_t index)
{
    const json_t *stats = json_object_get(test, "stats");
    const char *node = tkn_json_get_string(test, "fullname");
    node = node ? node : tkn_json_get_string(test, "name");
    if (!node)
        return TKN_FAIL(TKN_ERROR_INPUT, "benchmarks[%zu] has no name", index);
    const double median = tkn_json_get_number(stats, "median");
    if (isnan(median))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s: stats.median is not a number", node);
    const char *timer = tkn_json_get_string(json_object_get(test, "options"), "timer");
    /* A normal distribution's IQR is 1.35 sigma, and its median's error 1.25 times its mean's. */
    const double error = 1.25 * tkn_json_get_number(stats, "iqr") / 1.35 /
                         sqrt(tkn_json_get_number(stats, "rounds"));
    return tkn_readings_add(
        readings, (tkn_reading){short_name(node), .variant = node,
                                .timer = timer && !strstr(timer, "perf_counter") ? timer : "host",
                                .time_ns = median * 1e9, .error = error / median, .bytes = NAN});
}

static tkn_status read_file(json_t *values, tkn_readings *readings)
{
    const json_t *document = json_array_get(values, 0);
    const json_t *machine = json_object_get(document, "machine_info");
    tkn_readings_note(readings, "host", json_object_get(machine, "node"));
    tkn_readings_note(readings, "CPU",
                      json_object_get(json_object_get(machine, "cpu"), "brand_raw"));
    tkn_readings_note(readings, "Python", json_object_get(machine, "python_version"));
    tkn_readings_note(readings, "pytest-benchmark", json_object_get(document, "version"));
    json_t *test;
    size_t i;
    json_array_foreach (json_object_get(document, "benchmarks"), i, test)
        TKN_TRY(add_case(readings, test, i));
    return TKN_OK;
}

static bool knows(const json_t *first)
{
    const json_t *tests = json_object_get(first, "benchmarks");
    return json_is_array(tests) && (json_object_get(first, "machine_info") ||
                                    json_object_get(json_array_get(tests, 0), "stats"));
}

const tkn_reader tkn_reader_pytest = {"pytest-benchmark", knows, read_file};
