/* ProfilerStep#5, ProfilerStep#6 and the like, as one row. */
#include <string.h>

#include "render/summary/tables.h"

#define DIGITS "0123456789"

enum { FEWEST_FOLDED = 3 };

static void add_pattern(tkn_text *key, const json_t *range)
{
    const char *domain = tkn_json_get_string(range, "domain");
    tkn_text_addf(key, "%s\n", domain ? domain : "");
    for (const char *at = tkn_json_get_string(range, "name"); *at;) {
        const size_t digits = strspn(at, DIGITS);
        tkn_text_add_bytes(key, digits ? "0" : at, 1);
        at += digits ? digits : 1;
    }
}

/* The first range's name, with a star for each number that is not the same in all. */
static json_t *fold_names(const json_t *group)
{
    const size_t count = json_array_size(group);
    const char **names = calloc(count, sizeof *names);
    TKN_AUTO(tkn_text) name = {.failed = !names};
    for (size_t i = 0; names && i < count; i++)
        names[i] = tkn_json_get_string(json_array_get(group, i), "name");
    while (names && *names[0]) {
        const char *first = names[0];
        const size_t digits = strspn(first, DIGITS);
        bool same = true;
        for (size_t i = 0; i < count; i++) {
            const size_t own = strspn(names[i], DIGITS);
            same &= own == digits && strncmp(names[i], first, digits) == 0;
            names[i] += own ? own : *names[i] != '\0';
        }
        tkn_text_add_bytes(&name, same ? first : "*", same && digits ? digits : 1);
    }
    json_t *folded = name.failed ? NULL : tkn_json_string(tkn_text_get(&name));
    free(names);
    return folded;
}

static json_t *fold(const json_t *group)
{
    static const char *const sums[] = {"calls", "total_ns", "gpu_ns", "process_gpu_ns",
                                       "unfinished"};
    json_t *row = json_copy(json_array_get(group, 0)), *range;
    int failed = json_object_set_new(row, "name", fold_names(group));
    for (size_t i = 0; i < TKN_COUNT(sums); i++)
        failed |=
            json_object_set_new(row, sums[i], tkn_json_number(tkn_summary_sum(group, sums[i], 0)));
    const double mean_ns = tkn_json_get_number(row, "total_ns") / tkn_json_get_number(row, "calls");
    failed |= json_object_set_new(row, "mean_ns", tkn_json_number(mean_ns));
    failed |= json_object_set_new(row, "median_ns", json_null());
    size_t i;
    json_array_foreach (group, i, range) {
        if (tkn_json_get_number(range, "min_ns") < tkn_json_get_number(row, "min_ns"))
            failed |= json_object_set(row, "min_ns", json_object_get(range, "min_ns"));
        if (tkn_json_get_number(range, "max_ns") > tkn_json_get_number(row, "max_ns"))
            failed |= json_object_set(row, "max_ns", json_object_get(range, "max_ns"));
    }
    if (failed)
        json_decref(row);
    return failed ? NULL : row;
}

json_t *tkn_summary_fold_ranges(const json_t *ranges)
{
    json_t *groups = json_object(), *folded = json_array(), *item;
    TKN_AUTO(tkn_text) key = {0};
    int failed = !groups || !folded;
    size_t i;
    json_array_foreach (ranges, i, item) {
        tkn_text_clear(&key);
        add_pattern(&key, item);
        if (!json_object_get(groups, tkn_text_get(&key)))
            failed |= json_object_set_new(groups, tkn_text_get(&key), json_array());
        failed |= json_array_append(json_object_get(groups, tkn_text_get(&key)), item);
    }
    const char *unused;
    json_object_foreach (groups, unused, item)
        failed |= json_array_size(item) < FEWEST_FOLDED ? json_array_extend(folded, item)
                                                        : json_array_append_new(folded, fold(item));
    failed |= key.failed || !tkn_json_sort(folded, "-total_ns name");
    json_decref(groups);
    if (failed)
        json_decref(folded);
    return failed ? NULL : folded;
}
