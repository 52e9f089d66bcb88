/* JUnit's XML, as Jenkins, GitLab and GitHub's reporters read it: a test for each benchmark. */
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "render/compare.h"

/* XML has no way to write most control characters. */
static void add_escaped(tkn_text *out, const char *text)
{
    for (const char *at = text; *at;) {
        long code;
        const size_t control = tkn_string_control(at, &code);
        if (strchr("<>&\"\n", *at))
            tkn_text_addf(out, "&#%d;", *at);
        else
            tkn_text_add_bytes(out, control ? "?" : at, 1);
        at += control ? control : 1;
    }
}

static void add_attribute(tkn_text *out, const char *name, const char *value)
{
    tkn_text_addf(out, " %s=\"", name);
    add_escaped(out, value);
    tkn_text_add(out, "\"");
}

typedef enum mark { MARK_NONE, MARK_FAILURE, MARK_ERROR, MARK_SKIPPED, MARKS } mark;

typedef struct suite {
    tkn_text cases;
    size_t counts[MARKS];
} suite;

/* Frees both texts. */
static void add_case(suite *self, const char *name, double time_ns, mark kind, tkn_text *message,
                     tkn_text *body)
{
    static const char *const tags[MARKS] = {NULL, "failure", "error", "skipped"};
    tkn_text *out = &self->cases;
    self->counts[kind]++;
    tkn_text_add(out, "    <testcase classname=\"truekern.compare\"");
    add_attribute(out, "name", name);
    tkn_text_addf(out, " time=\"%.9f\">\n", isfinite(time_ns) ? time_ns / 1e9 : 0);
    if (kind != MARK_NONE) {
        tkn_text_addf(out, "      <%s", tags[kind]);
        add_attribute(out, "message", tkn_text_get(message));
        tkn_text_add(out, kind == MARK_SKIPPED ? "/>\n" : ">");
    }
    const bool within = kind == MARK_FAILURE || kind == MARK_ERROR;
    tkn_text_add(out, within ? "" : "      <system-out>");
    add_escaped(out, tkn_text_get(body));
    tkn_text_addf(out, "</%s>\n    </testcase>\n", within ? tags[kind] : "system-out");
    out->failed |= message->failed || body->failed;
    tkn_text_free(message);
    tkn_text_free(body);
}

static void add_lines(tkn_text *body, const json_t *lines)
{
    const json_t *line;
    size_t i;
    json_array_foreach (lines, i, line)
        if (json_is_string(line))
            tkn_text_join(body, "\n", json_string_value(line));
}

static void describe(const json_t *document, const json_t *row, tkn_text *body)
{
    const double ratio = tkn_json_get_number(row, "ratio"),
                 low = tkn_json_get_number(row, "ci_low");
    tkn_text_addf(body, "%s: base %s, new %s",
                  tkn_json_get_text(row, isnan(ratio) ? "status" : "verdict"),
                  tkn_label_time(tkn_json_get_number(row, "base_ns")).text,
                  tkn_label_time(tkn_json_get_number(row, "new_ns")).text);
    if (!isnan(ratio))
        tkn_text_addf(body, ", new/base %.4g", ratio);
    if (!isnan(low))
        tkn_text_addf(body, " (%.4g to %.4g)", low, tkn_json_get_number(row, "ci_high"));
    tkn_comparison_add_details(row, "accepted", body);
    add_lines(body, json_object_get(row, "notes"));
    const json_t *explanation, *name;
    size_t i, j;
    json_array_foreach (json_object_get(document, "explanations"), i, explanation) {
        json_array_foreach (json_object_get(explanation, "names"), j, name) {
            if (!json_equal(name, json_object_get(row, "name")))
                continue;
            tkn_text_add(body, "\n\n");
            tkn_comparison_add_diff(explanation, body);
        }
    }
}

static void add_row(suite *self, const json_t *document, const json_t *row)
{
    const char *status = tkn_json_get_text(row, "status");
    const bool undecided = tkn_json_text_is(row, "outcome", "undecided");
    mark kind = undecided || strcmp(status, "skipped") == 0 ? MARK_SKIPPED : MARK_NONE;
    if (!json_is_true(json_object_get(row, "passed")))
        kind = strcmp(status, "failed") == 0 ? MARK_ERROR : MARK_FAILURE;
    tkn_text message = {0}, body = {0};
    tkn_text_add(&message, undecided ? "undecided" : "");
    tkn_comparison_add_details(row, undecided ? "undecided" : "fail", &message);
    if (message.length == 0)
        add_lines(&message, json_object_get(row, "notes"));
    describe(document, row, &body);
    add_case(self, tkn_json_get_text(row, "name"), tkn_json_get_number(row, "new_ns"), kind,
             &message, &body);
}

/* A command that failed, and the count of false alarms, belong to no benchmark. */
static void add_whole(suite *self, const json_t *document)
{
    const bool broke = tkn_json_get_string(document, "error");
    const bool passed = json_is_true(json_object_get(document, "passed"));
    tkn_text message = {0}, body = {0};
    tkn_comparison_add_summary(document, &message);
    tkn_text_add(&body, tkn_text_get(&message));
    add_lines(&body, json_object_get(document, "log"));
    add_case(self, broke ? "the commands run" : "false alarms", NAN,
             broke    ? MARK_ERROR
             : passed ? MARK_NONE
                      : MARK_FAILURE,
             &message, &body);
}

void tkn_render_comparison_junit(const json_t *document, tkn_text *out)
{
    suite self = {0};
    const json_t *row;
    size_t i;
    const bool aa = json_object_get(document, "aa");
    if (aa || tkn_json_get_string(document, "error"))
        add_whole(&self, document);
    else
        json_array_foreach (json_object_get(document, "results"), i, row)
            add_row(&self, document, row);

    const size_t *counts = self.counts;
    tkn_text_addf(out,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
                  "  <testsuite name=\"truekern compare\" tests=\"%zu\" failures=\"%zu\" "
                  "errors=\"%zu\" skipped=\"%zu\" time=\"%.3f\">\n",
                  counts[MARK_NONE] + counts[MARK_FAILURE] + counts[MARK_ERROR] +
                      counts[MARK_SKIPPED],
                  counts[MARK_FAILURE], counts[MARK_ERROR], counts[MARK_SKIPPED],
                  fmax(0, tkn_json_get_number(document, "elapsed_ns") / 1e9));
    tkn_text_add(out, "    <properties>\n      <property name=\"hardware\"");
    add_attribute(out, "value", tkn_json_get_text(document, "hardware"));
    tkn_text_addf(out, "/>\n    </properties>\n%s    <system-err>", tkn_text_get(&self.cases));
    TKN_AUTO(tkn_text) warnings = {0};
    add_lines(&warnings, json_object_get(document, "warnings"));
    add_escaped(out, tkn_text_get(&warnings));
    tkn_text_add(out, "</system-err>\n  </testsuite>\n</testsuites>\n");
    out->failed |= self.cases.failed || warnings.failed;
    tkn_text_free(&self.cases);
}
