/* The target for what people type. The input's first word picks a parser, which gets the rest. */
#include <string.h>

#include "analyze/explain.h"
#include "base/demangle.h"
#include "base/pattern.h"
#include "base/units.h"
#include "base/words.h"
#include "compare/template.h"
#include "fuzz.h"
#include "ops/kernel/argument.h"
#include "ops/kernel/kernel.h"
#include "overlap/placement.h"

static void plan_some(const tkn_cases *cases)
{
    for (size_t i = 0; i < 3; i++) {
        tkn_workload *workload = NULL;
        fuzz_accepts(tkn_workload_plan(cases, (cases->count - 1) * i / 2, 0, &workload));
        tkn_workload_close(workload);
    }
}

static void parse_sweep(char *text)
{
    tkn_cases cases;
    if (fuzz_accepts(tkn_cases_parse_line(&cases, text)))
        plan_some(&cases);
    tkn_cases_free(&cases);
}

/* As overlap's workloads are written: GRID BLOCK SHARED FLOPS VARIABLES ARGUMENT... */
static void parse_launch(char *text)
{
    static const char source[] = "__global__ void k() {}";
    tkn_words words = {0};
    if (fuzz_accepts(tkn_words_split(text, &words)) && words.count >= 5) {
        const char **word = words.items;
        tkn_user_kernel kernel = {
            fuzz_file(0, source, strlen(source)), NULL, word[0], word[1], word[2], word[3]};
        tkn_cases cases = {0};
        for (size_t i = 5; i < words.count; i++)
            FUZZ_HOLDS(TKN_VEC_PUSH(&kernel.arguments, word[i]) == TKN_OK);
        if (fuzz_accepts(tkn_user_kernel_cases(&kernel, word + 4, 1, &cases)))
            plan_some(&cases);
        tkn_cases_free(&cases);
        tkn_user_kernel_free(&kernel);
    }
    TKN_VEC_FREE(&words);
}

static void parse_placement(char *text)
{
    for (size_t count = 1; count <= TKN_MOST_WORKLOADS; count++) {
        tkn_placement_spec layout, again;
        if (!fuzz_accepts(tkn_placement_spec_parse(text, count, &layout)))
            continue;
        const tkn_placement_name name = tkn_placement_name_of(&layout);
        FUZZ_HOLDS(tkn_placement_spec_parse(name.text, count, &again) == TKN_OK);
        FUZZ_HOLDS(memcmp(layout.sms, again.sms, sizeof layout.sms) == 0);
        FUZZ_HOLDS(layout.prioritized == again.prioritized && layout.graph == again.graph);
    }
}

static void parse_value(char *text)
{
    int ordinal;
    fuzz_accepts(tkn_parse_integer(text, &(int64_t){0}));
    fuzz_accepts(tkn_parse_real(text, &(double){0}));
    fuzz_accepts(tkn_parse_duration(text, &(int64_t){0}));
    fuzz_accepts(tkn_device_parse(text, &ordinal));
    fuzz_accepts(tkn_what_if_check(text));
    fuzz_accepts(tkn_pattern_check(text));
}

static void parse_command(char *text)
{
    json_t *cases = json_pack("[{ss s{si}}]", "benchmark", "it's", "params", "m", 1);
    tkn_text out = {0};
    fuzz_accepted += tkn_template_fill(text, "a \"b\"", cases, &out);
    fuzz_drop(&out);
    json_decref(cases);
}

static void parse_name(char *text)
{
    char *demangled = tkn_demangle(text);
    tkn_text out = {0};
    FUZZ_HOLDS(demangled);
    tkn_name_add_bare(&out, demangled);
    tkn_name_add_function(&out, demangled);
    fuzz_accepts(tkn_arguments_check(
        text,
        (tkn_argument[]){{.is_buffer = true, .fill.dtype = TKN_FP32}, {.fill.dtype = TKN_I32}}, 2));
    fuzz_drop(&out);
    free(demangled);
}

void fuzz_words(const char *bytes, size_t length)
{
    static const struct {
        const char *word;
        void (*parse)(char *text);
    } parsers[] = {
        {"sweep ", parse_sweep}, {"launch ", parse_launch},   {"placement ", parse_placement},
        {"value ", parse_value}, {"command ", parse_command}, {"name ", parse_name},
    };
    for (size_t i = 0; i < TKN_COUNT(parsers); i++) {
        if (strncmp(bytes, parsers[i].word, strlen(parsers[i].word)) != 0)
            continue;
        char *rest = strdup(bytes + strlen(parsers[i].word));
        FUZZ_HOLDS(rest);
        parsers[i].parse(rest);
        free(rest);
    }
}
