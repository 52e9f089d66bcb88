/* Checks the arguments against the types in a C++ kernel's mangled name. */
#include <string.h>

#include "base/demangle.h"
#include "ops/kernel/argument.h"

/* Types that are not here, such as char, void and structs, go with any argument. */
static const struct {
    const char *name;
    size_t bytes;
    const char *fitting; /* for the message */
    bool real;
    tkn_dtype dtype; /* of a real one */
} known[] = {
    {"double", 8, "f64", true, TKN_FP64},
    {"float", 4, "f32", true, TKN_FP32},
    {"__half", 2, "f16", true, TKN_FP16},
    {"__nv_bfloat16", 2, "bf16", true, TKN_BF16},
    {"short", 2, "i16"},
    {"unsigned short", 2, "u16"},
    {"int", 4, "i32"},
    {"unsigned int", 4, "u32"},
    {"long", 8, "i64"},
    {"unsigned long", 8, "u64"},
    {"long long", 8, "i64"},
    {"unsigned long long", 8, "u64"},
};

static bool is_spelt(const char *type, size_t length, const char *name, bool *pointer)
{
    static const char *const endings[] = {"", "*", " const*", " volatile*", " const volatile*"};
    const size_t stem = strlen(name);
    for (size_t i = 0; i < TKN_COUNT(endings); i++) {
        *pointer = i > 0;
        if (length == stem + strlen(endings[i]) && strncmp(type, name, stem) == 0 &&
            strncmp(type + stem, endings[i], length - stem) == 0)
            return true;
    }
    return false;
}

static tkn_status check_type(const char *type, size_t length, const tkn_argument *argument,
                             size_t place)
{
    const tkn_dtype given = argument->fill.dtype;
    for (size_t i = 0; i < TKN_COUNT(known); i++) {
        bool pointer;
        if (!is_spelt(type, length, known[i].name, &pointer))
            continue;
        const bool fits =
            known[i].real ? given == known[i].dtype
                          : !tkn_dtype_is_float(given) && tkn_dtype_bytes(given) == known[i].bytes;
        /* A number may stand for a pointer, which is how to pass NULL. */
        if (pointer ? argument->is_buffer && !fits : argument->is_buffer || !fits)
            return TKN_FAIL(TKN_ERROR_INPUT, "argument %zu of the kernel is %.*s, so give it %s%s",
                            place + 1, (int)length, type, known[i].fitting,
                            pointer ? "[COUNT]" : "=VALUE");
    }
    return TKN_OK;
}

/* The types stand between the last parentheses, so they are read from the end. */
static tkn_status check_types(const char *name, const tkn_argument *arguments, size_t count)
{
    const char *end = name + strlen(name);
    if (end == name || *--end != ')')
        return TKN_OK;
    int depth = 0;
    for (const char *at = end - 1; at > name && count > 0 && depth >= 0; at--) {
        depth += (strchr(")>]", *at) != NULL) - (strchr("(<[", *at) != NULL);
        if (depth < 0 || (depth == 0 && *at == ',')) {
            const char *type = at + (*at == ',' ? 2 : 1);
            count--;
            TKN_TRY(check_type(type, (size_t)(end - type), &arguments[count], count));
            end = at;
        }
    }
    return TKN_OK;
}

tkn_status tkn_arguments_check(const char *symbol, const tkn_argument *arguments, size_t count)
{
    TKN_AUTO_FREE char *name = tkn_demangle(symbol);
    return name ? check_types(name, arguments, count) : TKN_NO_MEMORY();
}
