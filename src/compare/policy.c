#include "compare/policy.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "device/values.h"

const char *const tkn_gate_names[TKN_GATES] = {"time", "memory", "min-speedup", "max-time",
                                               "max-memory"};

tkn_policy tkn_policy_default(void)
{
    const uint64_t now_ns = (uint64_t)tkn_clock_read_ns(CLOCK_REALTIME);
    return (tkn_policy){.least_effect = 0.02,
                        .least_memory_effect = 0.02,
                        .false_alarms = 0.01,
                        .max_pairs = 30,
                        .budget_ns = 3600 * TKN_SECOND,
                        .seed = tkn_random(now_ns, (uint64_t)getpid()) >> 33};
}

/* Takes `source`. Only * is special, since names are full of brackets. */
static tkn_status add_clause(tkn_clauses *clauses, tkn_clause clause, const char *pattern,
                             size_t length, tkn_text *source)
{
    tkn_text escaped = {0};
    tkn_text_add(&escaped, "");
    for (size_t i = 0; i < length; i++)
        tkn_text_addf(&escaped, "%s%c", strchr("\\[?", pattern[i]) ? "\\" : "", pattern[i]);
    clause.pattern = escaped.data;
    clause.source = source->data;
    if (!escaped.failed && !source->failed && TKN_VEC_PUSH(clauses, clause) == TKN_OK)
        return TKN_OK;
    tkn_text_free(&escaped);
    tkn_text_free(source);
    return TKN_NO_MEMORY();
}

static tkn_status parse_limit(tkn_gate gate, const char *text, double *limit)
{
    int64_t whole = 0;
    const size_t length = strlen(text);
    if (gate == TKN_GATE_MIN_SPEEDUP) {
        char *number = strndup(text, length - (length > 1 && text[length - 1] == 'x'));
        const tkn_status status = number ? tkn_parse_real(number, limit) : TKN_NO_MEMORY();
        free(number);
        TKN_TRY(status);
    } else {
        /* Tables have several units, and a limit in the wrong one could never be reached. */
        if (gate == TKN_GATE_MAX_TIME && length > 0 && !isalpha((unsigned char)text[length - 1]))
            return TKN_FAIL(TKN_ERROR_INPUT, "give the time a unit, as in 129ms");
        TKN_TRY(gate == TKN_GATE_MAX_TIME ? tkn_parse_duration(text, &whole)
                                          : tkn_parse_integer(text, &whole));
        *limit = (double)whole;
    }
    return *limit > 0 ? TKN_OK : TKN_FAIL(TKN_ERROR_INPUT, "it must be above 0");
}

tkn_status tkn_policy_add_limit(tkn_policy *policy, tkn_gate gate, const char *text)
{
    const char *equals = strrchr(text, '=');
    tkn_clause clause = {.kind = (int)gate};
    const tkn_status status = parse_limit(gate, equals ? equals + 1 : text, &clause.amount);
    if (status != TKN_OK)
        return TKN_FAIL(status, "--%s %s: %s", tkn_gate_names[gate], text, tkn_error_message());
    tkn_text source = {0};
    tkn_text_addf(&source, "--%s %s", tkn_gate_names[gate], text);
    return add_clause(&policy->limits, clause, equals ? text : "*",
                      equals ? (size_t)(equals - text) : 1, &source);
}

tkn_status tkn_policy_limit_all(tkn_policy *policy, tkn_gate gate, double limit)
{
    if (!(limit > 0 && isfinite(limit)))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s must be above 0 and finite", tkn_gate_names[gate]);
    tkn_text source = {0};
    tkn_text_add(&source, tkn_gate_names[gate]);
    return add_clause(&policy->limits, (tkn_clause){(int)gate, limit}, "*", 1, &source);
}

static const char blanks[] = " \t";

static char *next_word(char **rest)
{
    char *word = *rest, *end = word + strcspn(word, blanks);
    *rest = end + strspn(end, blanks);
    *end = '\0';
    return word;
}

/* An amount is a first word that is a number. Without its sign it would pass for part of a name. */
static tkn_status read_amount(char **rest, double *ratio)
{
    const size_t digits = strspn(*rest, "+-0123456789.,");
    const char *after = *rest + digits + ((*rest)[digits] == '%');
    *ratio = INFINITY;
    if (digits == 0 || (*after && !strchr(blanks, *after)))
        return TKN_OK;
    char *word = next_word(rest);
    const bool percent = word[digits] == '%';
    word[digits] = '\0';
    if (!percent || tkn_parse_real(word, ratio) != TKN_OK || *ratio <= 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "write the most that is accepted as in 12.5%%");
    *ratio = 1 + *ratio / 100;
    return TKN_OK;
}

static tkn_status read_line(tkn_policy *policy, char *line, const char *path, size_t number)
{
    static const char *const words[] = {"slower", "larger", "removed", NULL};
    line += strspn(line, blanks);
    size_t length = strlen(line);
    /* A name may end in " #2", which starts no comment. */
    for (size_t i = length; i-- > 0;)
        if (line[i] == '#' && (i == 0 || (isblank((unsigned char)line[i - 1]) &&
                                          !isdigit((unsigned char)line[i + 1]))))
            length = i;
    while (length > 0 && isspace((unsigned char)line[length - 1]))
        length--;
    line[length] = '\0';
    if (length == 0)
        return TKN_OK;
    tkn_clause clause = {.amount = INFINITY};
    char *word = next_word(&line);
    if (strstr(word, "\u00A0"))
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "it has a no-break space, as from a web page; type a plain one");
    for (char *at = word; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    TKN_TRY(tkn_string_choose(word, words, "first word", &clause.kind));
    if (clause.kind != TKN_ACCEPT_REMOVED)
        TKN_TRY(read_amount(&line, &clause.amount));
    if (!*line)
        return TKN_FAIL(TKN_ERROR_INPUT, "name a benchmark, as in: %s gemm m=64 *", word);
    tkn_text source = {0};
    tkn_text_addf(&source, "%s:%zu", path, number);
    return add_clause(&policy->accept_list, clause, line, strlen(line), &source);
}

tkn_status tkn_policy_read_accept_list(tkn_policy *policy, const char *path)
{
    TKN_AUTO(tkn_text) content = {0};
    tkn_status status = tkn_file_read(path, (size_t)1 << 24, &content);
    /* An empty list is the usual one. */
    if (status == TKN_OK && (status = tkn_file_decode_text(path, &content)) != TKN_OK &&
        content.length == 0)
        status = TKN_OK;
    char *rest = content.length > 0 ? content.data : NULL;
    for (size_t number = 1; status == TKN_OK && rest; number++) {
        const size_t length = strcspn(rest, "\r\n");
        char *line = rest;
        rest = line[length] ? line + length + 1 + (strncmp(line + length, "\r\n", 2) == 0) : NULL;
        line[length] = '\0';
        if ((status = read_line(policy, line, path, number)) != TKN_OK)
            tkn_error_set("%s:%zu: %s", path, number, tkn_error_message());
    }
    return status;
}

bool tkn_clause_matches(const tkn_clause *clause, const json_t *identity)
{
    return fnmatch(clause->pattern, tkn_json_get_text(identity, "name"), 0) == 0 ||
           fnmatch(clause->pattern, tkn_json_get_text(identity, "benchmark"), 0) == 0;
}

const tkn_clause *tkn_clauses_find(const tkn_clauses *clauses, int kind, const json_t *identity)
{
    for (size_t i = clauses->count; i-- > 0;)
        if (clauses->items[i].kind == kind && tkn_clause_matches(&clauses->items[i], identity))
            return &clauses->items[i];
    return NULL;
}

static void free_clauses(tkn_clauses *clauses)
{
    TKN_EACH (clause, clauses) {
        free(clause->pattern);
        free(clause->source);
    }
    TKN_VEC_FREE(clauses);
}

void tkn_policy_free(tkn_policy *policy)
{
    free_clauses(&policy->limits);
    free_clauses(&policy->accept_list);
}
