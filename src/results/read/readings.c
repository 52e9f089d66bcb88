#include "results/readings.h"

#include <math.h>

#include "results/result.h"

static tkn_status keep(tkn_readings *readings, const char **string)
{
    uint32_t id;
    if (!*string)
        return TKN_OK;
    TKN_TRY(tkn_intern_string(&readings->strings, *string, &id));
    *string = tkn_interner_get(&readings->strings, id);
    return TKN_OK;
}

tkn_status tkn_readings_add(tkn_readings *readings, tkn_reading reading)
{
    if (!reading.failure && !reading.skip && !(reading.time_ns > 0 && isfinite(reading.time_ns)))
        reading.skip = "it has no time above zero";
    if (reading.failure || reading.skip)
        reading.time_ns = reading.bytes = NAN;
    if (!(reading.bytes >= 0 && isfinite(reading.bytes)))
        reading.bytes = NAN;
    const char **strings[] = {&reading.name,  &reading.mode, &reading.variant, &reading.timer,
                              &reading.setup, &reading.skip, &reading.failure};
    for (size_t i = 0; i < TKN_COUNT(strings); i++)
        TKN_TRY(keep(readings, strings[i]));
    TKN_TRY(TKN_VEC_PUSH(&readings->list, reading));
    json_incref(reading.params);
    json_incref(reading.warnings);
    json_incref(reading.kernels);
    return TKN_OK;
}

void tkn_readings_note(tkn_readings *readings, const char *what, const json_t *value)
{
    TKN_AUTO(tkn_text) text = {0};
    tkn_json_add_plain(&text, value);
    if (!readings->environment)
        readings->environment = json_object();
    if (text.length > 0)
        json_object_set_new(readings->environment, what, tkn_json_string(text.data));
}

/* What cases are matched by, whatever the order of the parameters. */
static void add_stem(const tkn_reading *reading, tkn_text *text)
{
    json_t *plain = json_object(), *value;
    const char *key;
    json_object_foreach (reading->params, key, value) {
        TKN_AUTO(tkn_text) own = {0};
        tkn_json_add_plain(&own, value);
        json_object_set_new(plain, key, tkn_json_string(tkn_text_get(&own)));
    }
    TKN_AUTO_FREE char *params = json_dumps(plain, JSON_SORT_KEYS | JSON_COMPACT);
    text->failed |= !params;
    tkn_text_addf(text, "%s\n%s\n%s", reading->name, params ? params : "",
                  reading->mode ? reading->mode : "");
    json_decref(plain);
}

static json_int_t tally(json_t *counts, const char *key, int more)
{
    const json_int_t count = json_integer_value(json_object_get(counts, key)) + more;
    json_object_set_new_nocheck(counts, key, json_integer(count));
    return count;
}

static void mask(tkn_readings *readings, tkn_text *name)
{
    tkn_text masked = {0};
    if (name->failed ||
        !tkn_secrets_mask_name(&readings->secrets, NULL, tkn_text_get(name), &masked))
        return;
    tkn_text_free(name);
    *name = masked;
}

static tkn_status keep_names(tkn_readings *readings, tkn_reading *reading, tkn_text *key,
                             tkn_text *title)
{
    reading->key = tkn_text_get(key);
    reading->title = tkn_text_get(title);
    tkn_status status = key->failed || title->failed ? TKN_NO_MEMORY() : TKN_OK;
    if (status == TKN_OK)
        status = keep(readings, &reading->key);
    if (status == TKN_OK)
        status = keep(readings, &reading->title);
    tkn_text_free(key);
    tkn_text_free(title);
    return status;
}

static tkn_status name_plainly(tkn_readings *readings, tkn_reading *reading, json_t *counts)
{
    tkn_text key = {0}, title = {0};
    add_stem(reading, &key);
    tkn_case_describe(&title, reading->name, reading->params);
    mask(readings, &key);
    mask(readings, &title);
    tally(counts, tkn_text_get(&key), 1);
    tally(counts, tkn_text_get(&title), 1);
    return keep_names(readings, reading, &key, &title);
}

static tkn_status name_apart(tkn_readings *readings, tkn_reading *reading, json_t *counts,
                             json_t *taken)
{
    tkn_text key = {0}, title = {0};
    const json_int_t same_key = tally(counts, reading->key, 0);
    tkn_text_add(&key, reading->key);
    tkn_text_add(&title, reading->title);
    if (reading->mode && tally(counts, reading->title, 0) > same_key)
        tkn_text_addf(&title, " mode=%s", reading->mode);
    if (reading->variant && same_key > 1) {
        tkn_text_join(&key, "\n", reading->variant);
        tkn_text_join(&title, " ", reading->variant);
    }
    const json_int_t place = tally(taken, tkn_text_get(&key), 1);
    if (place > 1) {
        tkn_text_addf(&key, "\n#%lld", place);
        tkn_text_addf(&title, " #%lld", place);
    }
    return keep_names(readings, reading, &key, &title);
}

tkn_status tkn_readings_finish(tkn_readings *readings)
{
    json_auto_t *counts = json_object(), *taken = json_object();
    tkn_status status = counts && taken ? TKN_OK : TKN_NO_MEMORY();
    TKN_EACH (reading, &readings->list)
        status = status == TKN_OK ? name_plainly(readings, reading, counts) : status;
    TKN_EACH (reading, &readings->list)
        status = status == TKN_OK ? name_apart(readings, reading, counts, taken) : status;
    return status;
}

void tkn_readings_free(tkn_readings *readings)
{
    TKN_EACH (reading, &readings->list) {
        json_decref(reading->params);
        json_decref(reading->warnings);
        json_decref(reading->kernels);
    }
    TKN_VEC_FREE(&readings->list);
    tkn_interner_free(&readings->strings);
    tkn_secrets_free(&readings->secrets);
    json_decref(readings->environment);
    *readings = (tkn_readings){0};
}
