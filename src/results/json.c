/* Our own format, which loses nothing. */
#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "results/formats.h"

static const size_t largest_file_bytes = (size_t)1 << 30;

static json_t *result_to_json(const tkn_result *result)
{
    json_t *object = json_object();
    for (size_t i = 0; i < tkn_result_field_count; i++) {
        const tkn_field *field = &tkn_result_fields[i];
        if (json_object_set_new(object, field->name, tkn_result_get(result, field)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    json_object_set_new(object, "warning_codes", tkn_json_codes_of(result->warnings));
    return object;
}

json_t *tkn_results_to_json(const tkn_results *results)
{
    json_t *list = json_array();
    TKN_EACH (result, &results->list) {
        if (json_array_append_new(list, result_to_json(*result)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return json_pack("{si sO? so}", "schema", TKN_SCHEMA, "environment", results->environment,
                     "results", list);
}

/* Programs look a result up by a parameter's value, so one such as 1/3 must not be rounded. */
static bool needs_all_digits(const tkn_results *results)
{
    const char *key;
    json_t *value;
    TKN_EACH (result, &results->list) {
        json_object_foreach ((*result)->params, key, value) {
            if (!json_is_real(value))
                continue;
            TKN_AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
            json_auto_t *read_back = json_loads(text, JSON_DECODE_ANY, NULL);
            if (!json_equal(value, read_back))
                return true;
        }
    }
    return false;
}

void tkn_results_write_json(const tkn_results *results, tkn_text *out)
{
    if (needs_all_digits(results))
        tkn_json_add_exact_document(out, tkn_results_to_json(results));
    else
        tkn_json_add_document(out, tkn_results_to_json(results));
}

static tkn_status add_result(const json_t *object, tkn_results *results)
{
    if (!tkn_json_get_string(object, "name"))
        return TKN_FAIL(TKN_ERROR_INPUT, "it is not an object with a name");
    tkn_result *result = tkn_result_create(NULL);
    TKN_TRY(tkn_results_add(results, result));
    for (size_t i = 0; i < tkn_result_field_count; i++) {
        json_t *value = json_object_get(object, tkn_result_fields[i].name);
        if (value && !json_is_null(value))
            TKN_TRY(tkn_result_set(result, &tkn_result_fields[i], value));
    }
    if (result->error && !result->error_code)
        result->error_code = json_string("failed");
    return TKN_OK;
}

tkn_status tkn_results_from_json(const json_t *document, tkn_results *results)
{
    const double schema = tkn_json_get_number(document, "schema");
    const json_t *list = json_object_get(document, "results");
    if (schema > TKN_SCHEMA)
        return TKN_FAIL(TKN_ERROR_INPUT, "schema %g is from a later release of truekern", schema);
    if (schema != TKN_SCHEMA || !json_is_array(list))
        return TKN_FAIL(TKN_ERROR_INPUT, "not truekern results, which have \"schema\": 1 and an "
                                         "array of \"results\"");
    tkn_json_mask((json_t *)document);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const tkn_status status = add_result(json_array_get(list, i), results);
        if (status != TKN_OK)
            return TKN_FAIL(status, "results[%zu]: %s", i, tkn_error_message());
    }
    json_t *environment = json_object_get(document, "environment");
    if (json_is_object(environment) && !results->environment)
        results->environment = json_incref(environment);
    return TKN_OK;
}

static tkn_status read_text(const char *name, const char *text, size_t length, tkn_results *results)
{
    json_error_t problem;
    json_auto_t *document = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    if (!document)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s:%d:%d: %s", name, problem.line, problem.column,
                        tkn_json_cause(&problem));
    const tkn_status status = tkn_results_from_json(document, results);
    return status == TKN_OK ? TKN_OK : TKN_FAIL(status, "%s: %s", name, tkn_error_message());
}

static tkn_status keep_unless_failed(tkn_status status, tkn_results **results)
{
    if (status != TKN_OK) {
        tkn_results_free(*results);
        *results = NULL;
    }
    return status;
}

tkn_status tkn_results_parse(const char *json, tkn_results **results)
{
    if (!json)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_results_parse needs text");
    TKN_TRY(tkn_results_create(results));
    return keep_unless_failed(read_text("results", json, strlen(json), *results), results);
}

/* What a program printed above its results goes, but its lines still count in a fault's place. */
static void blank_output(char *text)
{
    const char *start = tkn_json_find_start(text);
    for (; start && text < start; text++)
        *text = *text == '\n' ? '\n' : ' ';
}

tkn_status tkn_results_load(const char *path, tkn_results **results)
{
    if (!path)
        return TKN_FAIL(TKN_ERROR_INPUT, "tkn_results_load needs a path");
    TKN_TRY(tkn_results_create(results));
    TKN_AUTO(tkn_text) content = {0};
    tkn_status status = tkn_file_read(path, largest_file_bytes, &content);
    if (status == TKN_OK)
        status = tkn_file_decode_text(path, &content);
    if (status == TKN_OK) {
        blank_output(content.data);
        status = read_text(path, content.data, content.length, *results);
    }
    return keep_unless_failed(status, results);
}
