#include "ops/cases.h"

#include <math.h>
#include <regex.h>
#include <string.h>

#include "base/units.h"
#include "base/vec.h"
#include "results/result.h"

static tkn_status too_many(void)
{
    return TKN_FAIL(TKN_ERROR_INPUT, "a sweep may have at most %d cases", TKN_MOST_CASES);
}

/* A long double holds every 64-bit integer exactly, so one path serves both kinds of number. */
static tkn_status parse_number(const tkn_param *param, const char *text, long double *number)
{
    int64_t whole = 0;
    double real = 0;
    TKN_TRY(param->kind == TKN_PARAM_INTEGER ? tkn_parse_integer(text, &whole)
                                             : tkn_parse_real(text, &real));
    *number = (long double)whole + real;
    return TKN_OK;
}

static tkn_status append(json_t *values, json_t *value)
{
    if (json_array_append_new(values, value) != 0)
        return TKN_NO_MEMORY();
    return json_array_size(values) > TKN_MOST_CASES ? too_many() : TKN_OK;
}

static tkn_status add_number(const tkn_param *param, long double number, json_t *values)
{
    if (number < param->least)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s must be at least %.15g", param->name, param->least);
    if (number > param->most)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s must be at most %.15g", param->name, param->most);
    return append(values, param->kind == TKN_PARAM_INTEGER ? json_integer((json_int_t)number)
                                                           : tkn_json_number((double)number));
}

/* The sign between a range's end and its step; the + of an exponent is not one. */
static char *find_step(char *text)
{
    for (char *at = strpbrk(text, "*+"); at; at = strpbrk(at + 1, "*+"))
        if (*at == '*' || (at > text && at[-1] != 'e' && at[-1] != 'E'))
            return at;
    return NULL;
}

static tkn_status add_range(const tkn_param *param, const char *first_text, char *rest,
                            json_t *values)
{
    long double first, last, step = 1;
    char *sign = find_step(rest);
    const bool multiplies = sign && *sign == '*';
    if (sign) {
        *sign = '\0';
        TKN_TRY(parse_number(param, sign + 1, &step));
    }
    TKN_TRY(parse_number(param, first_text, &first));
    TKN_TRY(parse_number(param, rest, &last));
    if (last < first)
        return TKN_FAIL(TKN_ERROR_INPUT, "the range ends below its start");
    if (multiplies ? step <= 1 || first <= 0 : step <= 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "the range never reaches its end");
    /* 0.1..0.3+0.1 must include its end, though the sum is a hair above it. */
    const long double slack = param->kind == TKN_PARAM_REAL ? 1e-12L * fabsl(last) : 0;
    long double value = first;
    for (size_t steps = 1; value <= last + slack; steps++) {
        TKN_TRY(add_number(param, value, values));
        value = multiplies ? value * step : first + (long double)steps * step;
    }
    return TKN_OK;
}

static tkn_status add_item(const tkn_param *param, char *item, json_t *values)
{
    if (!*item)
        return TKN_FAIL(TKN_ERROR_INPUT, "a value is missing");
    if (param->kind == TKN_PARAM_CHOICE) {
        int index;
        TKN_TRY(tkn_string_choose(item, param->choices, param->name, &index));
        return append(values, json_string(item));
    }
    /* No one writes a list with an item such as 000, but people do write 1,000. */
    if (item[0] == '0' && strlen(item) == 3 && strspn(item, "0123456789") == 3)
        return TKN_FAIL(TKN_ERROR_INPUT, "a comma starts the next value; write 1000 or 1K");
    char *dots = strstr(item, "..");
    if (dots) {
        *dots = '\0';
        return add_range(param, item, dots + 2, values);
    }
    long double number;
    TKN_TRY(parse_number(param, item, &number));
    return add_number(param, number, values);
}

static tkn_status add_axis(tkn_cases *cases, const char *key, const char *list)
{
    json_t *values = json_array();
    char *copy = strdup(list);
    tkn_status status =
        json_object_set_new(cases->axes, key, values) == 0 && copy ? TKN_OK : TKN_NO_MEMORY();
    for (char *rest = copy; status == TKN_OK && rest;)
        status = add_item(tkn_op_param(cases->op, key), strsep(&rest, ","), values);
    free(copy);
    if (status != TKN_OK)
        return TKN_FAIL(status, "%s=%.200s: %s", key, list, tkn_error_message());
    cases->count *= json_array_size(values);
    return cases->count > TKN_MOST_CASES ? too_many() : TKN_OK;
}

static tkn_status unknown_key(const tkn_op *op, const char *key)
{
    TKN_AUTO(tkn_text) keys = {0};
    tkn_guess guess = {key};
    for (const tkn_param *param = op->params; param->name; param++) {
        tkn_text_join(&keys, ", ", param->name);
        tkn_guess_try(&guess, param->name);
    }
    if (guess.meant)
        tkn_error_set("%s has no key '%s'; did you mean %s? It takes %s", op->name, key,
                      guess.meant, tkn_text_get(&keys));
    else
        tkn_error_set("%s has no key '%s'; it takes %s", op->name, key, tkn_text_get(&keys));
    return TKN_ERROR_INPUT;
}

static tkn_status add_word(tkn_cases *cases, const char *word)
{
    char key[64];
    const size_t length =
        strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    if (length == 0 || length >= sizeof key || word[length] != '=')
        return TKN_FAIL(TKN_ERROR_INPUT, "'%.200s' is not of the form key=value", word);
    memcpy(key, word, length);
    key[length] = '\0';
    if (!tkn_op_param(cases->op, key))
        return unknown_key(cases->op, key);
    if (json_object_get(cases->axes, key))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is given twice; list its values as %s=a,b", key, key);
    return add_axis(cases, key, word + length + 1);
}

tkn_status tkn_cases_parse(tkn_cases *cases, const tkn_op *op, const char *const *words,
                           size_t word_count)
{
    *cases = (tkn_cases){.op = op, .axes = json_object(), .count = 1};
    for (size_t i = 0; i < word_count; i++)
        TKN_TRY(add_word(cases, words[i]));
    for (const tkn_param *param = op->params; param && param->name; param++) {
        if (json_object_get(cases->axes, param->name))
            continue;
        if (!param->fallback)
            return TKN_FAIL(TKN_ERROR_INPUT, "%s needs %s= (%s)", op->name, param->name,
                            param->help);
        if (param->fallback[0] != '=')
            TKN_TRY(add_axis(cases, param->name, param->fallback));
    }
    return TKN_OK;
}

static tkn_status parse_words(tkn_cases *cases, char *line, tkn_words *words)
{
    static const char spaces[] = " \t\r\n";
    char *rest;
    for (char *word = strtok_r(line, spaces, &rest); word; word = strtok_r(NULL, spaces, &rest))
        TKN_TRY(TKN_VEC_PUSH(words, word));
    if (words->count == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "the text names no operator");
    const tkn_op *op;
    TKN_TRY(tkn_op_find(words->items[0], &op));
    return tkn_cases_parse(cases, op, words->items + 1, words->count - 1);
}

tkn_status tkn_cases_parse_line(tkn_cases *cases, const char *line)
{
    *cases = (tkn_cases){0};
    TKN_AUTO_FREE tkn_words words = {0};
    char *copy = strdup(line);
    const tkn_status status = copy ? parse_words(cases, copy, &words) : TKN_NO_MEMORY();
    free(copy);
    return status;
}

json_t *tkn_cases_params(const tkn_cases *cases, size_t index)
{
    json_t *given = json_object();
    size_t period = cases->kept ? cases->unfiltered : cases->count;
    index = cases->kept ? cases->kept[index] : index;
    const char *key;
    json_t *values;
    json_object_foreach (cases->axes, key, values) {
        period /= json_array_size(values);
        json_object_set(given, key,
                        json_array_get(values, index / period % json_array_size(values)));
    }
    if (!cases->op->params)
        return given;
    json_t *params = json_object();
    for (const tkn_param *param = cases->op->params; param->name; param++) {
        json_t *value = json_object_get(given, param->name);
        json_object_set(params, param->name,
                        value ? value : json_object_get(given, param->fallback + 1));
    }
    json_decref(given);
    return params;
}

tkn_status tkn_cases_filter(tkn_cases *cases, const char *expression)
{
    regex_t regex;
    char problem[128];
    const int error = regcomp(&regex, expression, REG_EXTENDED | REG_NOSUB);
    if (error && regerror(error, &regex, problem, sizeof problem))
        return TKN_FAIL(TKN_ERROR_INPUT, "--filter: %s", problem);
    size_t *kept = calloc(cases->count, sizeof *kept), count = 0;
    TKN_AUTO(tkn_text) title = {0};
    for (size_t i = 0; kept && i < cases->count; i++) {
        json_t *params = tkn_cases_params(cases, i);
        tkn_text_clear(&title);
        tkn_case_describe(&title, cases->op->name, params);
        json_decref(params);
        if (regexec(&regex, tkn_text_get(&title), 0, NULL, 0) == 0)
            kept[count++] = i;
    }
    regfree(&regex);
    cases->kept = kept;
    cases->unfiltered = cases->count;
    cases->count = count;
    return !kept   ? TKN_NO_MEMORY()
           : count ? TKN_OK
                   : TKN_FAIL(TKN_ERROR_INPUT, "--filter matches no case; the last is '%s'",
                              tkn_text_get(&title));
}

void tkn_cases_free(tkn_cases *cases)
{
    free(cases->kept);
    cases->kept = NULL;
    json_decref(cases->axes);
    cases->axes = NULL;
}
