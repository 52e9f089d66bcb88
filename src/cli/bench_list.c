/* `bench --config FILE --list`. Cases are written as they are made, since there can be very many.
 */
#include "base/file.h"
#include "cli/bench.h"

typedef struct listing {
    const tkn_config *config;
    const tkn_indices *chosen;
} listing;

static tkn_status fill_json(const void *context, FILE *file)
{
    const listing *self = context;
    fprintf(file, "{\n \"schema\": %d,\n \"warnings\": ", TKN_SCHEMA);
    bool whole = tkn_json_print(json_object_get(self->config->warnings, "warnings"), file);
    fputs(",\n \"warning_codes\": ", file);
    whole &= tkn_json_print(json_object_get(self->config->warnings, "warning_codes"), file);
    fputs(",\n \"cases\": [", file);
    TKN_EACH (index, self->chosen) {
        json_auto_t *one_case = tkn_config_case(self->config, *index);
        fputs(index == self->chosen->items ? "\n  " : ",\n  ", file);
        whole &= tkn_json_print(one_case, file);
    }
    fputs("\n ]\n}\n", file);
    return whole ? TKN_OK : TKN_NO_MEMORY();
}

static tkn_status fill_text(const void *context, FILE *file)
{
    const listing *self = context;
    TKN_AUTO(tkn_text) line = {0};
    size_t width = 0;
    TKN_EACH (index, self->chosen) {
        tkn_config_add_run_id(self->config, *index, &line);
        width = line.length > width ? line.length : width;
        tkn_text_clear(&line);
    }
    TKN_EACH (index, self->chosen) {
        json_auto_t *one_case = tkn_config_case(self->config, *index),
                    *params = tkn_config_case_params(one_case);
        const char *build = tkn_json_get_string(params, "build"),
                   *input = tkn_json_get_string(params, "input");
        tkn_config_add_run_id(self->config, *index, &line);
        tkn_text_addf(&line, "%*s  %s", (int)(width - line.length), "", input ? input : "-");
        if (build)
            tkn_text_addf(&line, "  built with %s", build);
        if (line.data)
            tkn_string_make_printable(line.data);
        fprintf(file, "%s\n", tkn_text_get(&line));
        tkn_text_clear(&line);
    }
    return tkn_text_status(&line);
}

int tkn_cli_list_cases(const tkn_config *config, const tkn_indices *chosen, const char *json_path)
{
    const listing self = {config, chosen};
    tkn_status status = json_path ? tkn_file_stream(json_path, fill_json, &self) : TKN_OK;
    if (status == TKN_OK && !tkn_file_is_stdout(json_path))
        status = tkn_file_stream("-", fill_text, &self);
    return tkn_cli_exit(status);
}
