#include "base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/secrets.h"

json_t *tkn_json_number(double value)
{
    if (!isfinite(value))
        return json_null();
    if (value == floor(value) && fabs(value) < 0x1p53)
        return json_integer((json_int_t)value);
    return json_real(value);
}

json_t *tkn_json_stringv(const char *format, va_list arguments)
{
    char *string;
    if (vasprintf(&string, format, arguments) < 0)
        return NULL;
    tkn_string_make_utf8(string);
    json_t *value = json_string(string);
    free(string);
    return value;
}

json_t *tkn_json_stringf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *value = tkn_json_stringv(format, arguments);
    va_end(arguments);
    return value;
}

json_t *tkn_json_string(const char *string)
{
    return string ? tkn_json_stringf("%s", string) : json_null();
}

bool tkn_json_insert_warning(json_t *document, size_t index, tkn_warning code, json_t *text)
{
    json_t *texts = json_object_get(document, "warnings");
    index = index < json_array_size(texts) ? index : json_array_size(texts);
    return json_array_insert_new(texts, index, text) == 0 &&
           json_array_insert_new(json_object_get(document, "warning_codes"), index,
                                 json_string(tkn_warning_names[code])) == 0;
}

bool tkn_json_warn(json_t *document, tkn_warning code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *text = tkn_json_stringv(format, arguments);
    va_end(arguments);
    return tkn_json_insert_warning(document, SIZE_MAX, code, text);
}

tkn_warning tkn_json_warning_code(const json_t *document, size_t index)
{
    return tkn_warning_named(
        json_string_value(json_array_get(json_object_get(document, "warning_codes"), index)));
}

json_t *tkn_json_coded_stringv(tkn_warning code, const char *format, va_list arguments)
{
    json_auto_t *text = tkn_json_stringv(format, arguments);
    return text ? json_sprintf("%s: %s", tkn_warning_names[code], json_string_value(text)) : NULL;
}

json_t *tkn_json_codes_of(const json_t *warnings)
{
    json_t *codes = json_array();
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const tkn_warning code = tkn_warning_named(json_string_value(json_array_get(warnings, i)));
        json_array_append_new(codes, json_string(tkn_warning_names[code]));
    }
    return codes;
}

double tkn_json_get_number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *tkn_json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void add_scalar(tkn_text *text, const json_t *value)
{
    if (json_is_string(value))
        tkn_text_add(text, json_string_value(value));
    else if (json_is_integer(value))
        tkn_text_addf(text, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        tkn_text_addf(text, "%.15g", json_real_value(value));
    else if (json_is_boolean(value))
        tkn_text_add(text, json_is_true(value) ? "true" : "false");
}

const char *tkn_json_get_text(const json_t *object, const char *key)
{
    const char *string = tkn_json_get_string(object, key);
    return string ? string : "";
}

bool tkn_json_text_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(tkn_json_get_text(object, key), text) == 0;
}

void tkn_json_add_plain(tkn_text *text, const json_t *value)
{
    add_scalar(text, value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        tkn_text_add(text, i ? "," : "");
        add_scalar(text, json_array_get(value, i));
    }
}

/* Jansson escapes only what JSON demands, and never splits a character between two calls. */
static int collect(const char *bytes, size_t length, void *text)
{
    size_t done = 0;
    for (size_t at = 0; at < length; at++) {
        long code;
        const size_t size =
            (unsigned char)bytes[at] < 0x7F ? 0 : tkn_string_control(bytes + at, &code);
        if (size == 0)
            continue;
        tkn_text_add_bytes(text, bytes + done, at - done);
        tkn_text_addf(text, "\\u%04lX", code);
        done = at + size;
    }
    tkn_text_add_bytes(text, bytes + done, length - done);
    return 0;
}

static void dump(tkn_text *text, const json_t *value, size_t layout)
{
    if (!value || json_dump_callback(value, collect, text, layout))
        text->failed = true;
}

void tkn_json_add_value(tkn_text *text, const json_t *value)
{
    dump(text, value, JSON_COMPACT | JSON_ENCODE_ANY);
}

bool tkn_json_print(const json_t *value, FILE *file)
{
    TKN_AUTO(tkn_text) text = {0};
    tkn_json_add_value(&text, value);
    const bool whole = !text.failed;
    fputs(whole ? tkn_text_get(&text) : "null", file);
    return whole;
}

static void add(tkn_text *text, json_t *document, size_t layout)
{
    dump(text, document, layout);
    tkn_text_add(text, "\n");
    json_decref(document);
}

void tkn_json_add_document(tkn_text *text, json_t *document)
{
    add(text, document, JSON_INDENT(1) | JSON_REAL_PRECISION(15));
}

void tkn_json_add_exact_document(tkn_text *text, json_t *document)
{
    add(text, document, JSON_INDENT(1) | JSON_REAL_PRECISION(17));
}

void tkn_json_add_line(tkn_text *text, json_t *document)
{
    add(text, document, JSON_COMPACT | JSON_REAL_PRECISION(15));
}

static void mask(tkn_secrets *secrets, const char *key, json_t *value)
{
    tkn_text masked = {0};
    if (json_is_string(value) &&
        tkn_secrets_mask_name(secrets, key, json_string_value(value), &masked)) {
        if (masked.data)
            tkn_string_make_utf8(masked.data);
        json_string_set(value, tkn_text_get(&masked));
    }
    tkn_text_free(&masked);
    for (size_t i = 0; i < json_array_size(value); i++)
        mask(secrets, key, json_array_get(value, i));
    json_t *member;
    json_object_foreach (value, key, member)
        mask(secrets, key, member);
}

void tkn_json_mask(json_t *value)
{
    TKN_AUTO(tkn_secrets) secrets = {0};
    mask(&secrets, NULL, value);
}

static int compare_values(const json_t *a, const json_t *b)
{
    if (json_is_string(a) && json_is_string(b))
        return strcmp(json_string_value(a), json_string_value(b));
    if (json_is_null(a) || json_is_null(b))
        return json_is_null(a) - json_is_null(b);
    const json_int_t x = json_is_true(a) + json_integer_value(a);
    const json_int_t y = json_is_true(b) + json_integer_value(b);
    return (x > y) - (x < y);
}

static int compare_rows(const void *a, const void *b, void *context)
{
    for (const char *keys = context; *keys;) {
        char key[32] = "";
        const bool descending = *keys == '-';
        const size_t length = strcspn(keys += descending, " ");
        memcpy(key, keys, length);
        const int order = compare_values(json_object_get(*(json_t *const *)a, key),
                                         json_object_get(*(json_t *const *)b, key));
        if (order != 0)
            return descending == (order > 0) ? -1 : 1;
        keys += length + (keys[length] == ' ');
    }
    return 0;
}

bool tkn_json_sort(json_t *table, const char *keys)
{
    const size_t count = json_array_size(table);
    json_t **rows = calloc(count + 1, sizeof(json_t *));
    if (!rows)
        return false;
    for (size_t i = 0; i < count; i++)
        rows[i] = json_incref(json_array_get(table, i));
    qsort_r(rows, count, sizeof(json_t *), compare_rows, (void *)keys);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(table, i, rows[i]);
    free(rows);
    return true;
}

tkn_status tkn_json_hand_over(json_t *document, char **text)
{
    tkn_text out = {0};
    tkn_json_add_document(&out, document);
    return tkn_text_hand_over(&out, text);
}
