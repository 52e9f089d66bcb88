#include "ops/kernel/expression.h"

#include <ctype.h>
#include <string.h>

#include "base/units.h"

enum { DEEPEST = 32 };

typedef struct parser {
    const char *at, *end;
    const tkn_variables *variables;
    int depth;
} parser;

static tkn_status parse_sum(parser *p, int64_t *value);

/* The next character that is not a space, or 0 at the end. */
static char peek(parser *p)
{
    while (p->at < p->end && *p->at == ' ')
        p->at++;
    if (p->at == p->end)
        return 0;
    return *p->at;
}

static tkn_status parse_word(parser *p, int64_t *value)
{
    char word[64];
    size_t length = 0;
    while (p->at < p->end && length + 1 < sizeof word &&
           (isalnum((unsigned char)*p->at) || *p->at == '_' || *p->at == '.'))
        word[length++] = *p->at++;
    word[length] = '\0';
    if (length == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "a number or a name is missing");
    if (isdigit((unsigned char)word[0]))
        return tkn_parse_integer(word, value);
    const json_t *variable = json_object_get(p->variables->values, word);
    if (!json_is_integer(variable))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s has no value; give it one, as in %s=1024", word, word);
    json_object_set_new(p->variables->used, word, json_true());
    *value = json_integer_value(variable);
    return TKN_OK;
}

static tkn_status apply(char sign, int64_t *left, int64_t right)
{
    if (sign == '/' && right <= 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "it divides by %lld", (long long)right);
    if (sign == '/') {
        *left /= right;
        return TKN_OK;
    }
    const bool overflows = sign == '+'   ? __builtin_add_overflow(*left, right, left)
                           : sign == '-' ? __builtin_sub_overflow(*left, right, left)
                                         : __builtin_mul_overflow(*left, right, left);
    return overflows ? TKN_FAIL(TKN_ERROR_INPUT, "it overflows 64 bits") : TKN_OK;
}

static tkn_status parse_factor(parser *p, int64_t *value)
{
    const char first = peek(p);
    if (first != '(' && first != '-')
        return parse_word(p, value);
    if (++p->depth > DEEPEST)
        return TKN_FAIL(TKN_ERROR_INPUT, "it nests more than %d deep", DEEPEST);
    p->at++;
    TKN_TRY(first == '(' ? parse_sum(p, value) : parse_factor(p, value));
    p->depth--;
    if (first == '-')
        return apply('*', value, -1);
    if (peek(p) != ')')
        return TKN_FAIL(TKN_ERROR_INPUT, "a ')' is missing");
    p->at++;
    return TKN_OK;
}

static tkn_status parse_chain(parser *p, const char *signs,
                              tkn_status (*parse_operand)(parser *, int64_t *), int64_t *value)
{
    TKN_TRY(parse_operand(p, value));
    for (char sign = peek(p); sign && strchr(signs, sign); sign = peek(p)) {
        int64_t right;
        p->at++;
        TKN_TRY(parse_operand(p, &right));
        TKN_TRY(apply(sign, value, right));
    }
    return TKN_OK;
}

static tkn_status parse_product(parser *p, int64_t *value)
{
    return parse_chain(p, "*/", parse_factor, value);
}

static tkn_status parse_sum(parser *p, int64_t *value)
{
    return parse_chain(p, "+-", parse_product, value);
}

tkn_status tkn_expression_evaluate(const char *text, size_t length, const tkn_variables *variables,
                                   int64_t *value)
{
    parser p = {text, text + length, variables, 0};
    TKN_TRY(parse_sum(&p, value));
    return peek(&p)
               ? TKN_FAIL(TKN_ERROR_INPUT, "'%.*s' is not understood", (int)(p.end - p.at), p.at)
               : TKN_OK;
}
