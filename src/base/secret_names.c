#include "base/secret_names.h"

#include <string.h>

#include "base/vec.h"

/* These words make a name secret anywhere in it, unless it ends with one of `pointers`. */
static const char passwords[] = "password passwd passphrase pgpassword sshpass secret secrets "
                                "credential credentials creds apikey apitoken authtoken accesskey "
                                "accesstoken secretkey privatekey hftoken authorization";
static const char pointers[] =
    "file path dir name id stdin env var type len length size dim bits count helper";

/* After these words, "key" or "pass" means a credential. */
static const char locks[] =
    "api access private auth license account subscription encryption signing master app client "
    "service admin root storage deploy ssh db database redis mysql pg postgres smtp mail ftp proxy "
    "aws azure gcp github gh gitlab hf hub wandb comet neptune openai anthropic ngc kaggle";

/* After these words, "token" or "key" is an ordinary setting of a model or a table. */
static const char ordinary[] =
    "eos bos pad padding unk unknown sep cls mask eot eod eol eoi boi start end begin stop special "
    "blank sentinel max min num n per by to of no first last next new prev one single multi each "
    "image img video audio vision text input output prompt prefix suffix middle think thinking "
    "placeholder initializer modifier instance class concept trigger target label lang language "
    "task sort cache primary partition group public";

static size_t length_of(tkn_substring part)
{
    return (size_t)(part.end - part.start);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

bool tkn_substring_is_among(tkn_substring part, const char *words)
{
    const size_t length = length_of(part);
    for (const char *word = words; length > 0 && (word = strchr(word, *part.start | 0x20));
         word++) {
        if (word > words && word[-1] != ' ')
            continue;
        size_t same = 1;
        while (same < length && (part.start[same] | 0x20) == word[same])
            same++;
        if (same == length && (word[same] == ' ' || !word[same]))
            return true;
    }
    return false;
}

/* The last word before `end`, as in snake_case or camelCase. It is empty when there is none. */
static tkn_substring word_before(const char *start, const char *end)
{
    while (end > start && !is_upper(end[-1]) && !is_lower(end[-1]))
        end--;
    const char *at = end;
    while (at > start && is_lower(at[-1]))
        at--;
    if (at < end)
        return (tkn_substring){at - (at > start && is_upper(at[-1])), end};
    while (at > start && is_upper(at[-1]))
        at--;
    return (tkn_substring){at, end};
}

tkn_secrecy tkn_secrecy_of(tkn_substring name)
{
    const tkn_substring last = word_before(name.start, name.end),
                        before = word_before(name.start, last.start);
    const bool alone = length_of(before) == 0, flag = *name.start == '-',
               variable = last.start < last.end && is_upper(last.end[-1]);
    if (length_of(last) < 3 || tkn_substring_is_among(last, pointers))
        return TKN_SECRET_NEVER;
    for (tkn_substring word = last; length_of(word) > 0; word = word_before(name.start, word.start))
        if (length_of(word) >= 5 && tkn_substring_is_among(word, passwords))
            return TKN_SECRET_ALWAYS;
    if (tkn_substring_is_among(last, "token tok auth jwt bearer cookie"))
        return tkn_substring_is_among(before, ordinary) ? TKN_SECRET_IF_RANDOM
               : alone && !flag && !variable            ? TKN_SECRET_IF_LONG
                                                        : TKN_SECRET_IF_TEXT;
    if (!tkn_substring_is_among(last, "key keys pass pwd pat sig signature"))
        return TKN_SECRET_NEVER;
    if (tkn_substring_is_among(before, locks))
        return TKN_SECRET_ALWAYS;
    return variable && !alone && tkn_substring_is_among(last, "key pass pat") &&
                   !tkn_substring_is_among(before, ordinary)
               ? TKN_SECRET_IF_LONG
               : TKN_SECRET_IF_RANDOM;
}

/* True for a long value with digits scattered among its letters, unlike a chosen name. */
static bool looks_random(tkn_substring value)
{
    size_t changes = 0, breaks = 0;
    for (const char *at = value.start + 1; at < value.end; at++) {
        changes += tkn_is_alphanumeric(*at) && tkn_is_alphanumeric(at[-1]) &&
                   is_digit(*at) != is_digit(at[-1]);
        breaks += strchr("._/", *at) != NULL;
        if (strchr(" #,:()[]<>", *at))
            return false;
    }
    return length_of(value) >= 16 && changes >= 4 + 2 * breaks;
}

bool tkn_is_secret(tkn_secrecy secrecy, tkn_substring value)
{
    const size_t length = length_of(value);
    if (secrecy == TKN_SECRET_NEVER || length == 0 || strncmp(value.start, "***", 3) == 0 ||
        tkn_substring_is_among(value, "true false none null yes no on off"))
        return false;
    if (secrecy == TKN_SECRET_IF_RANDOM)
        return looks_random(value);
    const bool count = length < 8 && strspn(value.start, "-.0123456789") >= length,
               markup = *value.start == '<' || *value.start == '[';
    return secrecy == TKN_SECRET_ALWAYS ||
           (!count && !markup && (secrecy == TKN_SECRET_IF_TEXT || length >= 8));
}

const char *tkn_known_token_end(const char *start)
{
#define BASE62 "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    static const struct {
        const char *prefix, *characters;
        size_t least;
    } shapes[] = {
        {"hf_", BASE62, 30},           {"api_org_", BASE62, 30},
        {"ghp_", BASE62, 30},          {"gho_", BASE62, 30},
        {"ghs_", BASE62, 30},          {"ghu_", BASE62, 30},
        {"ghr_", BASE62, 30},          {"github_pat_", BASE62 "_", 30},
        {"glpat-", BASE62 "_-", 20},   {"sk-", BASE62 "_-", 20},
        {"sk_live_", BASE62, 20},      {"gsk_", BASE62, 30},
        {"nvapi-", BASE62 "_-", 30},   {"wandb_v1_", BASE62 "_", 30},
        {"AKIA", BASE62, 16},          {"ASIA", BASE62, 16},
        {"AIza", BASE62 "_-", 30},     {"ya29.", BASE62 "_-.", 30},
        {"xoxb-", BASE62 "-", 20},     {"xoxp-", BASE62 "-", 20},
        {"pypi-AgE", BASE62 "_-", 30}, {"npm_", BASE62, 30},
        {"eyJ", BASE62 "_-.", 40},     {"hooks.slack.com/services/", BASE62 "/", 20},
    };
    for (size_t i = 0; i < TKN_COUNT(shapes); i++) {
        const char *prefix = shapes[i].prefix;
        if (*start != *prefix || strncmp(start, prefix, strlen(prefix)) != 0)
            continue;
        const size_t length = strspn(start + strlen(prefix), shapes[i].characters);
        if (length >= shapes[i].least)
            return start + strlen(prefix) + length;
    }
    return NULL;
}
