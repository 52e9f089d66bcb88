#include "ops/tuned.h"

#include <dlfcn.h>
#include <string.h>

#include "device/library.h"

const char *const tkn_api_names[] = {"vendor", "tuned", NULL};

/* clang-format off */
#define FUNCTIONS(X)                                                                             \
    X(tkn_tune_error_message) X(tkn_tuner_open) X(tkn_tuner_close) X(tkn_tuner_report)           \
    X(tkn_conv2d) X(tkn_gemm)
/* clang-format on */

static struct {
    FUNCTIONS(TKN_FUNCTION)
} tune;

#define TUNE(function, ...) status_of(tune.function(__VA_ARGS__))

static tkn_status status_of(tkn_status status)
{
    return status == TKN_OK ? TKN_OK : TKN_FAIL(status, "%s", tune.tkn_tune_error_message());
}

static tkn_status load(void)
{
    void *library;
    TKN_TRY(tkn_library_open_beside("libtruekern_tune.so.0", &library));
#define BIND(name) *(void **)&tune.name = dlsym(library, #name);
    FUNCTIONS(BIND)
    return TKN_OK;
}

bool tkn_tuned_is_wanted(const tkn_workload *workload)
{
    return strcmp(tkn_json_get_text(workload->params, "api"), "tuned") == 0;
}

tkn_operands tkn_workload_operands(const tkn_workload *workload)
{
    return (tkn_operands){tkn_workload_data(workload, TKN_OPERAND_A),
                          tkn_workload_data(workload, TKN_OPERAND_B),
                          tkn_workload_data(workload, TKN_OPERAND_OUT)};
}

static tkn_status call_with(const tkn_tuned *tuned, const tkn_operands *operands, void *stream)
{
    if (tuned->shape.kind == TKN_PROBLEM_GEMM) {
        const tkn_gemm_problem problem = tkn_problem_to_gemm(&tuned->shape);
        return TUNE(tkn_gemm, tuned->tuner, &problem, operands, stream);
    }
    const tkn_conv2d_problem problem = tkn_problem_to_conv2d(&tuned->shape);
    return TUNE(tkn_conv2d, tuned->tuner, &problem, operands, stream);
}

static tkn_status write_note(tkn_tuned *tuned)
{
    char *text;
    TKN_TRY(TUNE(tkn_tuner_report, tuned->tuner, &text));
    json_auto_t *report = json_loads(text, 0, NULL);
    free(text);
    const json_t *result = json_array_get(json_object_get(report, "results"), 0);
    const bool stored = json_is_true(json_object_get(result, "from_store"));
    tkn_text_addf(&tuned->note, "api: the tuner chose %s, %s.", tkn_json_get_text(result, "winner"),
                  stored ? "from its store" : "by trials");
    size_t index;
    const json_t *warning;
    json_array_foreach (json_object_get(report, "warnings"), index, warning)
        tkn_text_addf(&tuned->note, " It warns: %s.", json_string_value(warning));
    return tkn_text_status(&tuned->note);
}

tkn_status tkn_tuned_prepare(tkn_tuned *tuned, tkn_workload *workload)
{
    /* Every mode of a case must time the same kernel. */
    const tkn_tuner_opts opts = {
        .size = sizeof opts,
        .mode = workload->device->gpu ? TKN_MODE_GRAPH : TKN_MODE_DEFAULT,
        .sm_count = (uint64_t)workload->sms,
        .trial_stream = workload->sms ? workload->device->stream : NULL,
    };
    TKN_TRY(load());
    TKN_TRY(tkn_problem_of_params(workload->params, &tuned->shape));
    TKN_TRY(TUNE(tkn_tuner_open, workload->device->name, &opts, &tuned->tuner));
    TKN_TRY(call_with(tuned, NULL, workload->device->stream));
    TKN_TRY(write_note(tuned));
    workload->note = tuned->note.data;
    return TKN_OK;
}

tkn_status tkn_tuned_call(const tkn_tuned *tuned, const tkn_workload *workload)
{
    const tkn_operands operands = tkn_workload_operands(workload);
    return call_with(tuned, &operands, workload->device->stream);
}

void tkn_tuned_release(tkn_tuned *tuned)
{
    if (tuned->tuner)
        tune.tkn_tuner_close(tuned->tuner);
    tkn_text_free(&tuned->note);
}
