/* The slower side's finding that accounts for the change, and so tells its place.
 *
 * That a rule fires on one side only means little, since small findings are not reported. So the
 * finding must be of the part that changed most, and its loss must have grown by about as much as
 * that. */
#include <math.h>
#include <string.h>

#include "analyze/diff/parts.h"

/* Each list starts and ends with a space. */
static const char *const rules_of_parts[][2] = {
    {"kernels",
     " retuning unified-faults unbatched serial-streams layout-shuffle fusable small-grid "},
    {"communication", " straggler exposed-comm "},
    {"copies", " unified-faults pageable-copy small-copies "},
    {"launches", " retuning unbatched small-copies fusable launch-bound "},
    {"syncs", " retuning serial-streams sync-in-loop "},
    {"allocations", " retuning alloc-in-loop "},
    {"queries", " query-in-loop "},
    {"switches", " device-switch "},
    {"loading", " retuning cold-start "},
    {"host", " retuning host-gap "},
};

static bool bears_on(const char *rule, const char *part)
{
    for (size_t i = 0; i < TKN_COUNT(rules_of_parts); i++) {
        const char *found = strstr(rules_of_parts[i][1], rule);
        if (found && found[-1] == ' ' && found[strlen(rule)] == ' ' &&
            strcmp(rules_of_parts[i][0], part) == 0)
            return true;
    }
    return false;
}

static double lost_ns(const tkn_diffing *self, int side, const char *rule)
{
    const json_t *finding;
    size_t i;
    double sum_ns = 0;
    json_array_foreach (json_object_get(self->sides[side], "findings"), i, finding)
        if (strcmp(tkn_json_get_string(finding, "rule"), rule) == 0)
            sum_ns += tkn_json_get_number(finding, "lost_ns");
    return sum_ns / self->units[side];
}

void tkn_diffing_add_finding(tkn_diffing *self)
{
    const char *verdict = tkn_json_get_string(self->document, "verdict");
    const int slower = strcmp(verdict, "slower") == 0 ? TKN_AFTER : TKN_BEFORE;
    const json_t *part = tkn_diffing_largest_part(self, slower == TKN_AFTER ? 1 : -1, NULL);
    if (!part || strcmp(verdict, "same") == 0 || strcmp(verdict, "unknown") == 0)
        return;
    const double part_ns = fabs(tkn_json_get_number(part, "change_ns"));
    const double all_ns = fmax(part_ns, fabs(tkn_json_get_number(self->document, "change_ns")));
    const json_t *finding;
    size_t i;
    json_array_foreach (json_object_get(self->sides[slower], "findings"), i, finding) {
        const char *rule = tkn_json_get_string(finding, "rule");
        const double own_ns = lost_ns(self, slower, rule);
        const double more_ns = own_ns - lost_ns(self, !slower, rule);
        if (bears_on(rule, tkn_json_get_string(part, "name")) &&
            more_ns >= fmax(part_ns / 2, own_ns / 4) && more_ns <= 2 * all_ns) {
            tkn_diffing_set(self, self->document, "finding",
                            json_pack("{ss ss sO sO}", "rule", rule, "side", tkn_side_words[slower],
                                      "where", json_object_get(finding, "where"), "fix",
                                      json_object_get(finding, "fix")));
            return;
        }
    }
}
