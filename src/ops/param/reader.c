#include "ops/param/reader.h"

#include <string.h>

size_t tkn_param_reader_enter(tkn_param_reader *reader, const char *key)
{
    const size_t mark = reader->place.length;
    tkn_text_addf(&reader->place, "%s%.100s", mark ? "." : "", key);
    return mark;
}

size_t tkn_param_reader_enter_item(tkn_param_reader *reader, const char *key, size_t index)
{
    const size_t mark = tkn_param_reader_enter(reader, key);
    tkn_text_addf(&reader->place, "[%zu]", index);
    return mark;
}

void tkn_param_reader_leave(tkn_param_reader *reader, size_t mark)
{
    if (mark < reader->place.length)
        reader->place.data[reader->place.length = mark] = '\0';
}

TKN_PRINTF(2, 0)
static json_t *with_place(const tkn_param_reader *reader, const char *format, va_list arguments)
{
    json_auto_t *words = tkn_json_stringv(format, arguments);
    return tkn_json_stringf("%s: %s%s%s", reader->path, tkn_text_get(&reader->place),
                            reader->place.length ? ": " : "",
                            words ? json_string_value(words) : format);
}

void tkn_param_reader_blame(const tkn_param_reader *reader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_auto_t *message = with_place(reader, format, arguments);
    va_end(arguments);
    tkn_error_set("%s", message ? json_string_value(message) : format);
}

void tkn_param_reader_warn(const tkn_param_reader *reader, tkn_warning code, const char *format,
                           ...)
{
    va_list arguments;
    va_start(arguments, format);
    tkn_json_insert_warning(reader->warnings, SIZE_MAX, code,
                            with_place(reader, format, arguments));
    va_end(arguments);
}

size_t tkn_unbounded_length(const char *text)
{
    static const char *const words[] = {"Infinity", "-Infinity", "NaN"};
    for (size_t i = 0; i < TKN_COUNT(words); i++)
        if (*text == *words[i] && strncmp(text, words[i], strlen(words[i])) == 0)
            return strlen(words[i]);
    return 0;
}

static bool is_among(const char *word, const char *const *list)
{
    while (*list && strcmp(*list, word) != 0)
        list++;
    return *list != NULL;
}

static tkn_status check_key(const tkn_param_reader *reader, const json_t *object, const char *key,
                            const char *const *known)
{
    static const char *const labels[] = {"name",     "id",          "comment", "__comment__",
                                         "_comment", "description", NULL};
    if (is_among(key, known) || is_among(key, labels))
        return TKN_OK;
    for (const char *const *meant = known; *meant; meant++)
        if (!json_object_get(object, *meant) &&
            tkn_word_distance(key, *meant, strlen(*meant)) < TKN_UNLIKE)
            return TKN_REFUSE(reader, "unknown key '%s'; did you mean %s?", key, *meant);
    int unused;
    tkn_string_choose(key, known, "key", &unused);
    /* An unknown macro was surely meant to do something. */
    if (strncmp(key, "__", 2) == 0)
        return TKN_REFUSE(reader, "%s", tkn_error_message());
    tkn_param_reader_warn(reader, TKN_WARN_NO_EFFECT, "ignoring the %s", tkn_error_message());
    return TKN_OK;
}

tkn_status tkn_param_reader_check_keys(const tkn_param_reader *reader, json_t *object,
                                       const char *const *known)
{
    if (!json_is_object(object))
        return TKN_REFUSE(reader, "this must be an object, with keys such as \"%s\"", known[0]);
    const char *key;
    json_t *unused;
    json_object_foreach (object, key, unused)
        TKN_TRY(check_key(reader, object, key, known));
    return TKN_OK;
}

tkn_status tkn_param_reader_choose(const tkn_param_reader *reader, const json_t *word,
                                   const char *const *choices, const char *what, int *index)
{
    if (!json_is_string(word))
        return TKN_REFUSE(reader, "the %s must be %s, such as \"%s\"", what,
                          word ? "a string" : "given", choices[0]);
    if (tkn_string_choose(json_string_value(word), choices, what, index) != TKN_OK)
        return TKN_REFUSE(reader, "%s", tkn_error_message());
    return TKN_OK;
}
