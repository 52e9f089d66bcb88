#include <string.h>

#include "results/formats.h"
#include "results/read/readers.h"

static const char *word_of(const char *const *names, int index)
{
    return index > 0 ? names[index] : NULL;
}

static tkn_status add_result(tkn_readings *readings, const tkn_result *result)
{
    tkn_reading reading = {
        .name = json_string_value(result->name),
        .params = result->params,
        .mode = word_of(tkn_mode_names, (int)result->mode),
        .variant = json_string_value(result->device),
        .timer = word_of(tkn_timer_names, (int)result->timer),
        .failure = json_string_value(result->error),
        .warnings = result->warnings,
        .kernels = result->kernels,
        .time_ns = result->time.median,
        .error = (result->time.ci_high - result->time.ci_low) / (2 * 1.96) / result->time.median,
        /* Without it, a callable's peak is all that its framework has reserved. */
        .bytes =
            isnan(result->framework_peak_bytes) ? result->peak_bytes : result->framework_peak_bytes,
    };
    if (result->l2 != TKN_L2_DEFAULT)
        reading.setup = result->l2 == TKN_L2_COLD ? "a cold cache" : "a warm cache";
    if (!reading.failure && result->check == TKN_CHECK_FAIL)
        reading.failure = "its output is wrong";
    if (isnan(reading.error) && result->samples_ns.count > 0) {
        TKN_TRY(
            tkn_reading_summarize(&reading, result->samples_ns.items, result->samples_ns.count));
        reading.time_ns = isnan(result->time.median) ? reading.time_ns : result->time.median;
    }
    return tkn_readings_add(readings, reading);
}

void tkn_readings_note_machine(tkn_readings *readings, const json_t *environment,
                               const char *device)
{
    static const char *const plain[] = {"host", "driver", "cuda", "os", "truekern"};
    const bool numbered = device && strncmp(device, "cuda:", 5) == 0;
    const json_t *gpu = json_array_get(json_object_get(environment, "gpus"),
                                       numbered ? strtoul(device + 5, NULL, 10) : 0);
    const bool hidden = json_is_null(json_object_get(gpu, "ordinal"));
    if (!hidden && (!device || strcmp(device, "cpu") != 0)) {
        tkn_readings_note(readings, "GPU", json_object_get(gpu, "name"));
        tkn_readings_note(readings, "power limit", json_object_get(gpu, "power_limit_w"));
    }
    tkn_readings_note(readings, "CPU",
                      json_object_get(json_object_get(environment, "cpu"), "name"));
    tkn_readings_note(readings, "PyTorch",
                      json_object_get(json_object_get(environment, "pytorch"), "pytorch_version"));
    const char *name;
    json_t *value, *unset = json_string("unset");
    json_object_foreach (json_object_get(environment, "libraries"), name, value)
        tkn_readings_note(readings, name, json_object_get(value, "version"));
    json_object_foreach (json_object_get(environment, "variables"), name, value)
        tkn_readings_note(readings, name, json_is_null(value) ? unset : value);
    json_decref(unset);
    /* Last, since a library is called "driver" too. */
    for (size_t i = 0; i < TKN_COUNT(plain); i++)
        tkn_readings_note(readings, plain[i], json_object_get(environment, plain[i]));
}

static tkn_status add_results(tkn_readings *readings, const tkn_results *results)
{
    const char *device = NULL;
    TKN_EACH (result, &results->list) {
        TKN_TRY(add_result(readings, *result));
        if (!device || strcmp(device, "cpu") == 0)
            device = json_string_value((*result)->device);
    }
    tkn_readings_note_machine(readings, results->environment, device);
    return TKN_OK;
}

tkn_status tkn_readings_of_results(tkn_readings *readings, const tkn_results *results)
{
    readings->format = tkn_reader_ours.format;
    TKN_TRY(add_results(readings, results));
    return tkn_readings_finish(readings);
}

/* A comparison, and what other commands write, has `results` too. */
static bool knows(const json_t *first)
{
    const json_t *results = json_object_get(first, "results");
    return json_object_get(first, "schema") && results &&
           !json_object_get(json_array_get(results, 0), "verdict");
}

static tkn_status read_file(json_t *values, tkn_readings *readings)
{
    tkn_results results = {0};
    tkn_status status = tkn_results_from_json(json_array_get(values, 0), &results);
    if (status == TKN_OK)
        status = add_results(readings, &results);
    tkn_results_clear(&results);
    return status;
}

const tkn_reader tkn_reader_ours = {"truekern", knows, read_file};
