#include "results/param.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"

static json_t *local_time(void)
{
    char text[32] = "";
    struct tm parts;
    if (localtime_r(&(time_t){time(NULL)}, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    return json_string(text);
}

tkn_status tkn_param_file_open(tkn_param_file *file, const char *prefix, json_t *run_options)
{
    *file = (tkn_param_file){.run_options = run_options, .start_time = local_time()};
    tkn_text_addf(&file->stem, "%s_%d_%lld", prefix, getpid(), (long long)time(NULL));
    tkn_text_addf(&file->path, "%s.json", tkn_text_get(&file->stem));
    TKN_TRY(tkn_text_status(&file->path));
    return tkn_file_check_output(file->path.data, TKN_FILE_FOREIGN);
}

static tkn_status cannot_write(const tkn_param_file *file)
{
    return TKN_FAIL(TKN_ERROR_INPUT, "cannot write %s: %s", file->path.data, strerror(errno));
}

tkn_status tkn_param_file_add_line(tkn_param_file *file, json_t *line)
{
    TKN_AUTO(tkn_text) text = {0};
    json_t *masked = json_deep_copy(line);
    json_decref(line);
    tkn_json_mask(masked);
    tkn_json_add_line(&text, masked);
    tkn_status status = tkn_text_status(&text);
    const off_t whole = lseek(file->descriptor, 0, SEEK_END);
    if (status == TKN_OK && !tkn_file_write_all(file->descriptor, text.data, text.length)) {
        status = cannot_write(file);
        /* Half a line would keep a script from reading those before it. */
        if (ftruncate(file->descriptor, whole) != 0)
            tkn_error_set("%s; its last line is cut", tkn_error_message());
    }
    return status;
}

static tkn_status begin(tkn_param_file *file, const json_t *environment)
{
    const int descriptor = open(file->path.data, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return cannot_write(file);
    file->descriptor = descriptor;
    char folder[PATH_MAX];
    json_t *system =
        json_pack("{sO? si so sO? ss}", "hostname", json_object_get(environment, "host"), "pid",
                  getpid(), "cwd", tkn_json_string(getcwd(folder, sizeof folder)),
                  "cuda_device_driver", json_object_get(environment, "driver"),
                  "param_train_compute_version", "truekern " TKN_VERSION);
    json_object_update(system, json_object_get(environment, "pytorch"));
    return tkn_param_file_add_line(file,
                                   json_pack("{sO so sO}", "run_options", file->run_options,
                                             "sys_info", system, "start_time", file->start_time));
}

static json_t *metric_of(const tkn_result *result, bool by_framework)
{
    const char *device = json_string_value(result->device);
    const double bytes = device && strcmp(device, "cpu") == 0 ? 0
                         : by_framework ? tkn_result_number(result, "framework_peak_bytes")
                                        : result->peak_bytes;
    json_t *mebibytes = tkn_json_number(bytes / (1 << 20)), *times = json_array(),
           *memory = json_array();
    TKN_EACH (sample, &result->samples_ns) {
        json_array_append_new(times, tkn_json_number(*sample / 1e6));
        json_array_append(memory, mebibytes);
    }
    /* Of the warm-up, only the first call is timed by itself. */
    return json_pack("{s[o] s[o] so so}", "warmup.time", tkn_json_number(result->first_ns / 1e6),
                     "warmup.gpu.memory", mebibytes, "measure.time", times, "measure.gpu.memory",
                     memory);
}

tkn_status tkn_param_file_add_case(tkn_param_file *file, const json_t *one_case,
                                   const tkn_results *results, size_t first)
{
    if (!file->descriptor)
        TKN_TRY(begin(file, results->environment));
    json_t *metric = json_object(), *error = NULL, *error_code = NULL, *warnings = json_array();
    for (size_t i = first; i < results->list.count; i++) {
        const tkn_result *result = results->list.items[i];
        const char *pass = tkn_json_get_string(result->params, "pass");
        const char *provider = tkn_json_get_string(result->params, "provider");
        error = result->error;
        error_code = result->error_code;
        json_array_extend(warnings, result->warnings);
        if (result->timer != TKN_TIMER_UNKNOWN)
            json_object_set_new(metric, pass ? pass : "forward",
                                metric_of(result, provider && strcmp(provider, "torch") == 0));
    }
    return tkn_param_file_add_line(
        file,
        json_pack("{sO sO so sO so so sO* sO*}", "op_name", json_object_get(one_case, "op_name"),
                  "id", json_object_get(one_case, "id"), "metric", metric, "config",
                  json_object_get(one_case, "config"), "warnings", warnings, "warning_codes",
                  tkn_json_codes_of(warnings), "error", error, "error_code", error_code));
}

tkn_status tkn_param_file_close(tkn_param_file *file)
{
    tkn_status status = TKN_OK;
    if (file->descriptor) {
        status = tkn_param_file_add_line(file, json_pack("{so}", "finish_time", local_time()));
        if (close(file->descriptor) != 0)
            status = cannot_write(file);
    }
    json_decref(file->run_options);
    json_decref(file->start_time);
    tkn_text_free(&file->stem);
    tkn_text_free(&file->path);
    return status;
}
