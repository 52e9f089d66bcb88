#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool reserve(tkn_text *text, size_t extra)
{
    if (text->failed)
        return false;
    if (text->capacity - text->length > extra)
        return true;
    const size_t capacity = 2 * (text->length + extra) + 64;
    char *data = realloc(text->data, capacity);
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    return true;
}

void tkn_text_add_bytes(tkn_text *text, const char *bytes, size_t length)
{
    if (!reserve(text, length))
        return;
    memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void tkn_text_add(tkn_text *text, const char *string)
{
    tkn_text_add_bytes(text, string, strlen(string));
}

void tkn_text_add_character(tkn_text *text, long code)
{
    static const unsigned char marks[] = {0, 0xC0, 0xE0, 0xF0};
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    char bytes[4];
    for (int i = more; i > 0; i--, code >>= 6)
        bytes[i] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(marks[more] | code);
    tkn_text_add_bytes(text, bytes, (size_t)more + 1);
}

void tkn_text_addv(tkn_text *text, const char *format, va_list arguments)
{
    char *part = NULL;
    const int length = vasprintf(&part, format, arguments);
    if (length < 0) {
        text->failed = true;
        return;
    }
    tkn_text_add_bytes(text, part, (size_t)length);
    free(part);
}

void tkn_text_addf(tkn_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tkn_text_addv(text, format, arguments);
    va_end(arguments);
}

void tkn_text_join(tkn_text *text, const char *separator, const char *string)
{
    if (text->length > 0)
        tkn_text_add(text, separator);
    tkn_text_add(text, string);
}

void tkn_text_add_quoted(tkn_text *text, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
    if (*word && word[strspn(word, plain)] == '\0') {
        tkn_text_add(text, word);
        return;
    }
    tkn_text_add(text, "'");
    for (; *word; word++)
        tkn_text_add_bytes(text, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    tkn_text_add(text, "'");
}

const char *tkn_text_get(const tkn_text *text)
{
    return text->data ? text->data : "";
}

tkn_status tkn_text_status(const tkn_text *text)
{
    return text->failed ? TKN_NO_MEMORY() : TKN_OK;
}

void tkn_text_clear(tkn_text *text)
{
    text->length = 0;
    if (text->data)
        text->data[0] = '\0';
}

void tkn_text_free(tkn_text *text)
{
    free(text->data);
    *text = (tkn_text){0};
}

void tkn_string_free(char *text)
{
    free(text);
}

/* The length of the well-formed sequence at `at`, or 0. */
static size_t utf8_length(const unsigned char *at)
{
    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xC2 || at[0] > 0xF4)
        return 0;
    const size_t length = at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((at[i] & 0xC0) != 0x80)
            return 0;
    const bool overlong = (at[0] == 0xE0 && at[1] < 0xA0) || (at[0] == 0xF0 && at[1] < 0x90);
    const bool no_character = (at[0] == 0xED && at[1] > 0x9F) || (at[0] == 0xF4 && at[1] > 0x8F);
    return overlong || no_character ? 0 : length;
}

void tkn_string_make_utf8(char *string)
{
    for (unsigned char *at = (unsigned char *)string; *at;) {
        const size_t length = utf8_length(at);
        if (length == 0)
            *at++ = '?';
        at += length;
    }
}

size_t tkn_string_control(const char *string, long *code)
{
    /* Beside the controls proper: those that reorder text or break lines, and what XML forbids. */
    static const long ranges[][2] = {{0x01, 0x1F},     {0x7F, 0x9F},     {0x061C, 0x061C},
                                     {0x200E, 0x200F}, {0x2028, 0x202E}, {0x2066, 0x2069},
                                     {0xFFFE, 0xFFFF}};
    const unsigned char *at = (const unsigned char *)string;
    const size_t length = *at >= ' ' && *at < 0x7F ? 0 : utf8_length(at);
    *code = length > 1 ? *at & 0xFF >> (length + 1) : *at;
    for (size_t i = 1; i < length; i++)
        *code = *code << 6 | (at[i] & 0x3F);
    for (size_t i = 0; length > 0 && i < TKN_COUNT(ranges); i++)
        if (*code >= ranges[i][0] && *code <= ranges[i][1])
            return length;
    return 0;
}

void tkn_string_make_printable(char *string)
{
    tkn_string_make_utf8(string);
    for (long code; *string; string++)
        memset(string, ' ', tkn_string_control(string, &code));
}

size_t tkn_string_width(const char *string)
{
    size_t width = 0;
    for (; *string; string++)
        width += (*string & 0xC0) != 0x80;
    return width;
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static bool within(const char *a, size_t a_left, const char *b, size_t b_left, int slips)
{
    for (; a_left && b_left && same_letter(*a, *b); a++, b++, a_left--, b_left--)
        continue;
    if (!a_left || !b_left || !slips)
        return a_left + b_left <= (size_t)slips;
    const bool swapped =
        a_left > 1 && b_left > 1 && same_letter(a[0], b[1]) && same_letter(a[1], b[0]);
    return within(a + 1, a_left - 1, b, b_left, slips - 1) ||
           within(a, a_left, b + 1, b_left - 1, slips - 1) ||
           within(a + 1, a_left - 1, b + 1, b_left - 1, slips - 1) ||
           (swapped && within(a + 2, a_left - 2, b + 2, b_left - 2, slips - 1));
}

int tkn_word_distance(const char *word, const char *known, size_t length)
{
    for (int slips = 0; slips <= (length > 4 ? 2 : 1); slips++)
        if (within(word, strlen(word), known, length, slips))
            return slips;
    return TKN_UNLIKE;
}

void tkn_guess_try(tkn_guess *guess, const char *known)
{
    const size_t length = strlen(known), typed = strlen(guess->word);
    const size_t shorter = length < typed ? length : typed;
    const int slips = tkn_word_distance(guess->word, known, length);
    /* Any single letter is one edit from any other, so such a match means nothing. */
    int likeness = slips < TKN_UNLIKE && (size_t)slips < shorter ? 2 * (TKN_UNLIKE - slips) : 0;
    /* A prefix match is a likelier intent than a word two edits away. */
    if (likeness < 3 && shorter >= 3 && strncasecmp(guess->word, known, shorter) == 0)
        likeness = 3;
    if (likeness > guess->likeness)
        *guess = (tkn_guess){guess->word, known, likeness};
}

tkn_status tkn_string_choose(const char *word, const char *const *choices, const char *what,
                             int *index)
{
    for (int i = 0; choices[i]; i++) {
        if (strcmp(word, choices[i]) == 0) {
            *index = i;
            return TKN_OK;
        }
    }
    TKN_AUTO(tkn_text) known = {0};
    tkn_guess guess = {word};
    for (int i = 0; choices[i]; i++) {
        tkn_text_join(&known, ", ", choices[i]);
        tkn_guess_try(&guess, choices[i]);
    }
    if (guess.meant)
        tkn_error_set("unknown %s '%s'; did you mean %s? If not, choose from %s", what, word,
                      guess.meant, tkn_text_get(&known));
    else
        tkn_error_set("unknown %s '%s'; choose from %s", what, word, tkn_text_get(&known));
    return TKN_ERROR_INPUT;
}

tkn_status tkn_text_hand_over(tkn_text *out, char **text)
{
    const tkn_status status = tkn_text_status(out);
    if (status != TKN_OK)
        tkn_text_free(out);
    *text = out->data;
    return status;
}
