/* Google Benchmark's JSON, for its compare.py and the dashboards that read it. Each result is one
 * run whose real_time is our median: our samples are iterations, not independent repetitions. */
#include <math.h>

#include "results/formats.h"

static json_t *run_name(const tkn_result *result)
{
    TKN_AUTO(tkn_text) name = {0};
    tkn_json_add_plain(&name, result->name);
    const char *key;
    json_t *value;
    json_object_foreach (result->params, key, value) {
        tkn_text_addf(&name, "/%s:", key);
        tkn_json_add_plain(&name, value);
    }
    tkn_text_add(&name, "/device:");
    tkn_json_add_plain(&name, result->device);
    tkn_text_addf(&name, "/mode:%s", tkn_mode_names[result->mode]);
    if (result->l2 != TKN_L2_DEFAULT)
        tkn_text_addf(&name, "/l2:%s", tkn_l2_names[result->l2]);
    return name.failed ? NULL : json_string(name.data);
}

static void set_counter(json_t *run, const char *name, double value)
{
    if (isfinite(value))
        json_object_set_new(run, name, tkn_json_number(value));
}

static const char *failure_of(const tkn_result *result)
{
    if (result->error)
        return json_string_value(result->error);
    if (result->check == TKN_CHECK_FAIL)
        return "the output is wrong";
    return isnan(result->time.median) ? "the call has no device time" : NULL;
}

static json_t *run_of(const tkn_result *result, size_t index)
{
    /* The format has no null: a failed run has zero times and says that it failed. */
    const char *failure = failure_of(result);
    const double real_ns = failure ? 0 : result->time.median;
    const double cpu_ns = failure ? 0 : isnan(result->submit_ns) ? real_ns : result->submit_ns;
    const double calls = (double)result->samples_ns.count * fmax(1, result->loop_calls);
    json_t *name = run_name(result);
    json_t *run = json_pack("{sO sI si so ss si si si so sf sf ss}", "name", name, "family_index",
                            (json_int_t)index, "per_family_instance_index", 0, "run_name", name,
                            "run_type", "iteration", "repetitions", 1, "repetition_index", 0,
                            "threads", 1, "iterations", tkn_json_number(calls), "real_time",
                            real_ns, "cpu_time", cpu_ns, "time_unit", "ns");
    if (failure) {
        json_object_set_new(run, "error_occurred", json_true());
        json_object_set_new(run, "error_message", json_string(failure));
        return run;
    }
    set_counter(run, "bytes_per_second", result->bytes_per_s);
    set_counter(run, "flops_per_second", result->flops_per_s);
    set_counter(run, "ci_low_ns", result->time.ci_low);
    set_counter(run, "ci_high_ns", result->time.ci_high);
    set_counter(run, "wall_ns", result->wall_ns);
    set_counter(run, "max_bytes_used", result->peak_bytes);
    return run;
}

static json_t *context_of(const json_t *environment)
{
    const json_t *cpu = json_object_get(environment, "cpu");
    const double mhz = tkn_json_get_number(cpu, "mhz");
    return json_pack(
        "{sO* sO* ss sO* so* s[] ss ss si}", "date", json_object_get(environment, "date"),
        "host_name", json_object_get(environment, "host"), "executable", "truekern", "num_cpus",
        json_object_get(cpu, "threads"), "mhz_per_cpu",
        isnan(mhz) ? NULL : tkn_json_number(round(mhz)), "caches", "library_version",
        "truekern " TKN_VERSION, "library_build_type", "release", "json_schema_version", 1);
}

void tkn_results_write_gbench(const tkn_results *results, tkn_text *out)
{
    json_t *runs = json_array();
    for (size_t i = 0; i < results->list.count; i++)
        out->failed |= json_array_append_new(runs, run_of(results->list.items[i], i)) != 0;
    tkn_json_add_document(
        out, json_pack("{so so}", "context", context_of(results->environment), "benchmarks", runs));
}
