/* PARAM's lines of JSON. A case is one pass of an operator's id, in milliseconds and MiB. */
#include <string.h>

#include "results/read/readers.h"

/* Ids only count up, so after an edit of the config they may stand for other arguments. */
static char *describe_setup(const json_t *line)
{
    const json_t *config = json_object_get(line, "config");
    return config ? json_dumps(config, JSON_SORT_KEYS | JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
}

static tkn_status add_pass(tkn_readings *readings, tkn_reading reading, const json_t *line,
                           const char *pass, const json_t *metric)
{
    TKN_TRY(tkn_reading_summarize_array(&reading, json_object_get(metric, "measure.time"), 1e6,
                                        "measure.time"));
    const json_t *memory = json_object_get(metric, "measure.gpu.memory");
    for (size_t i = 0; i < json_array_size(memory); i++)
        if (json_is_number(json_array_get(memory, i)))
            reading.bytes = fmax(reading.bytes, json_number_value(json_array_get(memory, i)));
    /* On the CPU it is all zeros. */
    reading.bytes = reading.bytes > 0 ? round(reading.bytes * (1 << 20)) : NAN;
    reading.params = json_pack("{sO? ss}", "id", json_object_get(line, "id"), "pass", pass);
    const tkn_status status = tkn_readings_add(readings, reading);
    json_decref(reading.params);
    return status;
}

static tkn_status add_case(tkn_readings *readings, const json_t *line, const char *mode)
{
    json_t *passes = json_object_get(line, "metric"), *metric;
    json_t *warnings = json_object_get(line, "warnings");
    char *setup = describe_setup(line);
    const tkn_reading reading = {tkn_json_get_string(line, "op_name"),
                                 .timer = mode,
                                 .setup = setup,
                                 .failure = tkn_json_get_string(line, "error"),
                                 .warnings = json_is_array(warnings) ? warnings : NULL,
                                 TKN_NO_FIGURES};
    tkn_status status = TKN_OK;
    const char *pass;
    json_object_foreach (passes, pass, metric)
        status = status == TKN_OK ? add_pass(readings, reading, line, pass, metric) : status;
    if (json_object_size(passes) == 0)
        status = add_pass(readings, reading, line, "forward", NULL);
    free(setup);
    return status;
}

static tkn_status read_file(json_t *values, tkn_readings *readings)
{
    static const char *const notes[][2] = {
        {"host", "hostname"},
        {"GPU", "cuda_device_name"},
        {"driver", "cuda_device_driver"},
        {"cuda", "cuda"},
        {"cuDNN", "cudnn"},
        {"PyTorch", "pytorch_version"},
        {"Python", "python_version"},
    };
    const json_t *options = json_object_get(json_array_get(values, 0), "run_options");
    const json_t *system = json_object_get(json_array_get(values, 0), "sys_info");
    const bool on_cpu = tkn_json_text_is(options, "device", "cpu");
    for (size_t i = 0; i < TKN_COUNT(notes); i++)
        if (!on_cpu || strcmp(notes[i][0], "GPU") != 0)
            tkn_readings_note(readings, notes[i][0], json_object_get(system, notes[i][1]));
    tkn_readings_note(readings, "device", json_object_get(options, "device"));
    tkn_readings_note(readings, "warm L2", json_object_get(options, "cuda_l2_cache"));

    /* PARAM prints its enum as OpExecutionMode.DISCRETE. */
    static const char *const modes[] = {"continuous_events", "continuous", "graph", "kernel"};
    const char *mode = "discrete";
    for (size_t i = TKN_COUNT(modes); i-- > 0;)
        mode = strcasestr(tkn_json_get_text(options, "op_exec_mode"), modes[i]) ? modes[i] : mode;
    mode = json_is_true(json_object_get(options, "cuda_graph")) ? "graph" : mode;

    readings->cut = options != NULL;
    json_t *line;
    size_t i;
    json_array_foreach (values, i, line) {
        readings->cut &= !json_object_get(line, "finish_time");
        if (tkn_json_get_string(line, "op_name"))
            TKN_TRY(add_case(readings, line, mode));
    }
    return TKN_OK;
}

static bool knows(const json_t *first)
{
    return json_object_get(first, "run_options") ||
           (json_object_get(first, "op_name") && json_object_get(first, "metric"));
}

const tkn_reader tkn_reader_param = {"PARAM", knows, read_file, .has_lines = true};
