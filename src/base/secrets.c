#include "base/secrets.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/secret_names.h"

#define BLANKS " \t\r\n"
#define INNER_QUOTE "'\\''" /* a single quote within single quotes */

/* A short value is masked only as a whole word, and a shorter one only beside its name. */
enum { SHORTEST_VALUE = 6, SHORTEST_WITHIN_A_WORD = 10, SHORTEST_KNOWN_TOKEN = 15 };
enum { SHORTEST_TOKEN_AS_USER = 20 };

typedef struct search {
    const char *text;
    TKN_VEC(tkn_substring) found;
    bool failed;
} search;

static const char *note(search *self, tkn_substring secret)
{
    self->failed |= TKN_VEC_PUSH(&self->found, secret) != TKN_OK;
    return secret.end;
}

static bool starts(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_in_name(char c)
{
    return tkn_is_alphanumeric(c) || c == '_' || c == '-' || c == '.';
}

/* The quote that stands here, as a shell or JSON within a string may write it, or "". */
static const char *quote_at(const char *at)
{
    static const char *const quotes[] = {INNER_QUOTE, "\\\"", "\"", "'"};
    for (size_t i = 0; i < TKN_COUNT(quotes); i++)
        if (*at == *quotes[i] && starts(at, quotes[i]))
            return quotes[i];
    return "";
}

static tkn_substring up_to_quote(const char *start, const char *quote)
{
    const char *at = start;
    while (*at) {
        if (strcmp(quote, "'") == 0 && starts(at, INNER_QUOTE))
            at += strlen(INNER_QUOTE);
        else if (starts(at, quote))
            break;
        else
            at += *quote == '"' && *at == '\\' && at[1] ? 2 : 1;
    }
    return (tkn_substring){start, at};
}

/* It is empty where a shell would put in a variable's value. */
static tkn_substring value_at(const char *start, const char *ends)
{
    const char *quote = quote_at(start);
    start += strlen(quote);
    if (*start == '$' && *quote != '\'')
        return (tkn_substring){start, start};
    if (*quote)
        return up_to_quote(start, quote);
    const char *end = start;
    while (*end && !strchr(ends, *end) && !*quote_at(end))
        end += *end == '\\' && end[1] ? 2 : 1;
    while (end > start && strchr(",)}]", end[-1]))
        end--;
    return (tkn_substring){start, end};
}

/* Whether the name opens a quoted argument, as in '--password=a b', and not a shell's script. */
static bool opens_argument(const search *self, const char *name)
{
    const size_t before = (size_t)(name - self->text);
    return before > 0 && name[-1] == '\'' && (before == 1 || name[-2] == ' ') &&
           !(before >= 4 && name[-3] == 'c' && (name[-4] == '-' || name[-4] == 'l'));
}

/* The value of NAME=VALUE, NAME: VALUE, "NAME": "VALUE", --NAME VALUE or ['--NAME', 'VALUE']. */
static tkn_substring value_of(const search *self, tkn_substring name)
{
    const char *quote = quote_at(name.end), *at = name.end + strlen(quote);
    const bool flag = *name.start == '-';
    at += flag && *quote && *at == ',';
    const char *sign = at + strspn(at, " \t");
    if ((*sign != '=' && *sign != ':') || sign[1] == *sign) {
        sign += starts(sign, "\\\n") ? 2 + strspn(sign + 2, " \t") : 0;
        const bool given = flag && sign > name.end && !starts(sign + strlen(quote_at(sign)), "--");
        return given ? value_at(sign, BLANKS ";&|") : (tkn_substring){at, at};
    }
    if (*name.end == '=' && opens_argument(self, name.start))
        return up_to_quote(sign + 1, "'");
    at = sign + 1 + (*name.end == '=' ? 0 : strspn(sign + 1, " \t"));
    const bool header =
        *sign == ':' && tkn_substring_is_among(name, "authorization cookie "
                                                     "proxy-authorization set-cookie");
    return value_at(at, header ? "\r\n" : BLANKS ";&|");
}

/* `host` follows the :// of an address. A user with no password may be a token. */
static const char *search_address(search *self, const char *host)
{
    const char *end = memrchr(host, '@', strcspn(host, BLANKS "/\""));
    const char *colon = end ? memchr(host, ':', (size_t)(end - host)) : NULL;
    if (!end)
        return host;
    const tkn_substring user = {host, colon ? colon : end};
    const char *plain = host;
    while (tkn_is_alphanumeric(*plain))
        plain++;
    const bool is_token = plain == end && end - host >= SHORTEST_TOKEN_AS_USER;
    if (is_token || tkn_is_secret(TKN_SECRET_IF_RANDOM, user) || tkn_known_token_end(host))
        note(self, user);
    if (colon && colon[1] != '$' &&
        tkn_is_secret(TKN_SECRET_ALWAYS, (tkn_substring){colon + 1, end}))
        note(self, (tkn_substring){colon + 1, end});
    return end;
}

/* Some programs take a password after -p, which to most others is a port or a partition. */
static void search_short_option(search *self, tkn_substring program)
{
    const bool joined = tkn_substring_is_among(program, "mysql mysqldump mariadb");
    const bool logs_in =
        starts(program.end, " login ") &&
        tkn_substring_is_among(program, "docker podman buildah skopeo registry az oc");
    if (!joined && !logs_in && !tkn_substring_is_among(program, "sshpass"))
        return;
    const size_t length = joined || logs_in ? strcspn(program.end, ";&|\n") : strlen(" -p");
    const char *option = memmem(program.end, strnlen(program.end, length), " -p", 3);
    if (!option)
        return;
    const char *at = option + 3;
    const tkn_substring value =
        value_at(at + (!joined && (*at == ' ' || *at == '=')), BLANKS ";&|");
    if (tkn_is_secret(TKN_SECRET_ALWAYS, value))
        note(self, value);
}

/* `start` follows the "set" of `aws configure set NAME VALUE`. One-word names are prose. */
static void search_setting(search *self, const char *start)
{
    tkn_substring name = {start, start};
    while (is_in_name(*name.end))
        name.end++;
    if (*name.end != ' ' || strcspn(start, "_.") + 1 >= (size_t)(name.end - start))
        return;
    const tkn_substring value = value_at(name.end + 1, BLANKS ";&|");
    if (value.end - value.start >= SHORTEST_VALUE && tkn_is_secret(tkn_secrecy_of(name), value))
        note(self, value);
}

/* Each of these returns where the search goes on. */
static const char *search_after_space(search *self, tkn_substring word)
{
    if (starts(word.start, "-----BEGIN") && memmem(word.end, strnlen(word.end, 32), "PRIVATE", 7)) {
        const char *end = strstr(word.end, "-----END");
        return note(self, (tkn_substring){word.start, end ? end : strchr(word.end, '\0')});
    }
    search_short_option(self, word);
    if (tkn_substring_is_among(word, "set setenv"))
        search_setting(self, word.end + 1);
    const bool user = *word.start == '-' && tkn_substring_is_among(word, "-u --user --proxy-user");
    if (!user && !tkn_substring_is_among(word, "bearer login"))
        return word.end;
    tkn_substring value = value_at(word.end + 1, BLANKS ";&|");
    const char *colon = memchr(value.start, ':', (size_t)(value.end - value.start));
    value.start = !user ? value.start : colon ? colon + 1 : value.end;
    const tkn_secrecy secrecy = user                 ? TKN_SECRET_IF_TEXT
                                : *word.start == 'B' ? TKN_SECRET_IF_LONG
                                                     : TKN_SECRET_IF_RANDOM;
    return tkn_is_secret(secrecy, value) ? note(self, value) : word.end;
}

static const char *search_word(search *self, tkn_substring word)
{
    for (const char *at = word.start, *end; word.end - at >= SHORTEST_KNOWN_TOKEN; at++)
        if ((at == word.start || !tkn_is_alphanumeric(at[-1])) && (end = tkn_known_token_end(at)))
            return note(self, (tkn_substring){at, end});
    const char next = *word.end;
    if (next == ':' && word.end[1] == '/' && word.end[2] == '/')
        return search_address(self, word.end + 3);
    /* Most words of a kernel's or an operator's name end here. */
    if (!(next == '=' || next == ' ' || next == '\t' || next == '"' || next == '\'' ||
          next == '\\' || (next == ':' && word.end[1] != ':')))
        return word.end;
    /* So do those of PyTorch's many distinct ranges, such as "seq = 3, sizes = [[2]]". */
    if (starts(word.end, " = ") && strchr(",[", word.end[3 + strspn(word.end + 3, "0123456789")]))
        return word.end;
    if (next == ' ' && *word.start != '-' && word.end[1] != '=' && word.end[1] != ':')
        return search_after_space(self, word);
    const bool signs_address =
        word.start > self->text && strchr("?&", word.start[-1]) &&
        tkn_substring_is_among(word, "sig signature x-amz-signature x-goog-signature");
    /* PWD is ODBC's password, but also the shell's working directory. */
    const bool of_database =
        next == '=' && word.end[1] != '/' && tkn_substring_is_among(word, "pwd");
    const tkn_secrecy secrecy =
        signs_address || of_database ? TKN_SECRET_ALWAYS : tkn_secrecy_of(word);
    if (secrecy == TKN_SECRET_NEVER)
        return next == ' ' && *word.start == '-' ? search_after_space(self, word) : word.end;
    const tkn_substring value = value_of(self, word);
    if (!tkn_is_secret(secrecy, value))
        return word.end;
    /* The token of "Bearer TOKEN" may be repeated without its scheme. */
    const char *space = memchr(value.start, ' ', (size_t)(value.end - value.start));
    if (!space ||
        !tkn_substring_is_among((tkn_substring){value.start, space}, "bearer basic token"))
        return note(self, value);
    const tkn_substring token = {space + 1, value.end};
    return space[1] != '$' && tkn_is_secret(TKN_SECRET_ALWAYS, token) ? note(self, token)
                                                                      : value.end;
}

static void search_text(search *self)
{
    for (const char *at = self->text; *at;) {
        const char *end = at;
        while (is_in_name(*end))
            end++;
        at = end > at ? search_word(self, (tkn_substring){at, end}) : at + 1;
    }
}

/* A path is not a secret; it only says where one is kept. */
static void keep(tkn_secrets *secrets, tkn_substring value)
{
    const size_t length = (size_t)(value.end - value.start);
    if (length < SHORTEST_VALUE || (*value.start == '/' && access(value.start, F_OK) == 0))
        return;
    tkn_text_add_bytes(&secrets->values, value.start, length);
    tkn_text_add_bytes(&secrets->values, "", 1);
}

void tkn_secrets_learn(tkn_secrets *secrets, const char *command)
{
    search self = {command};
    search_text(&self);
    TKN_EACH (secret, &self.found)
        keep(secrets, *secret);
    secrets->values.failed |= self.failed;
    TKN_VEC_FREE(&self.found);
}

static void learn_environment(tkn_secrets *secrets)
{
    for (char **variable = environ; variable && *variable; variable++) {
        const char *sign = strchr(*variable, '=');
        if (!sign)
            continue;
        const tkn_substring value = {sign + 1, strchr(sign, '\0')};
        if (tkn_is_secret(tkn_secrecy_of((tkn_substring){*variable, sign}), value))
            keep(secrets, value);
        else if (strstr(sign, "://"))
            tkn_secrets_learn(secrets, value.start);
    }
    secrets->has_environment = true;
}

void tkn_secrets_free(tkn_secrets *secrets)
{
    tkn_text_free(&secrets->values);
    secrets->has_environment = false;
}

static void search_values(search *self, tkn_secrets *secrets)
{
    if (!secrets->has_environment)
        learn_environment(secrets);
    self->failed |= secrets->values.failed;
    for (size_t place = 0, length; !self->failed && place < secrets->values.length;
         place += length + 1) {
        const char *value = secrets->values.data + place;
        length = strlen(value);
        for (const char *at = self->text; (at = strstr(at, value)); at += length)
            if (length >= SHORTEST_WITHIN_A_WORD ||
                !((at > self->text && tkn_is_alphanumeric(at[-1])) ||
                  tkn_is_alphanumeric(at[length])))
                note(self, (tkn_substring){at, at + length});
    }
}

static int by_start(const void *a, const void *b)
{
    const char *x = ((const tkn_substring *)a)->start, *y = ((const tkn_substring *)b)->start;
    return (x > y) - (x < y);
}

/* FNV-1a, folded to 16 bits, which are far too few to work a secret out from. */
static unsigned hash_of(tkn_substring secret)
{
    uint32_t hash = 2166136261U;
    for (const char *at = secret.start; at < secret.end; at++)
        hash = (hash ^ (unsigned char)*at) * 16777619U;
    return (hash >> 16 ^ hash) & 0xFFFF;
}

/* Ends the search. Secrets that overlap get one mask. */
static void add_masked(search *self, bool hashed, tkn_text *out)
{
    const char *done = self->text;
    if (self->found.count > 1)
        qsort(self->found.items, self->found.count, sizeof(tkn_substring), by_start);
    for (size_t i = 0; i < self->found.count && !self->failed;) {
        tkn_substring secret = self->found.items[i];
        for (i++; i < self->found.count && self->found.items[i].start < secret.end; i++)
            if (self->found.items[i].end > secret.end)
                secret.end = self->found.items[i].end;
        tkn_text_add_bytes(out, done, (size_t)(secret.start - done));
        tkn_text_addf(out, hashed ? TKN_MASK "%04x" : TKN_MASK, hash_of(secret));
        done = secret.end;
    }
    tkn_text_add(out, self->failed ? TKN_MASK : done);
    TKN_VEC_FREE(&self->found);
}

void tkn_secrets_mask(tkn_secrets *secrets, const char *text, tkn_text *out)
{
    search self = {text};
    search_text(&self);
    search_values(&self, secrets);
    add_masked(&self, false, out);
}

void tkn_text_add_masked(tkn_text *out, const char *text)
{
    TKN_AUTO(tkn_secrets) secrets = {0};
    tkn_secrets_learn(&secrets, text);
    tkn_secrets_mask(&secrets, text, out);
}

void tkn_text_add_command(tkn_text *out, const tkn_words *command)
{
    TKN_AUTO(tkn_text) line = {0};
    TKN_EACH (word, command) {
        tkn_text_add(&line, line.length ? " " : "");
        tkn_text_add_quoted(&line, *word);
    }
    tkn_text_add_masked(out, tkn_text_get(&line));
    out->failed |= line.failed;
}

bool tkn_secrets_mask_name(tkn_secrets *secrets, const char *key, const char *name, tkn_text *out)
{
    search self = {name};
    const tkn_substring whole = {name, strchr(name, '\0')};
    if (key && tkn_is_secret(tkn_secrecy_of((tkn_substring){key, strchr(key, '\0')}), whole))
        note(&self, whole);
    search_text(&self);
    search_values(&self, secrets);
    if (self.found.count == 0 && !self.failed)
        return false;
    add_masked(&self, true, out);
    return true;
}
