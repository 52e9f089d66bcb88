#include "ops/kernel/argument.h"

#include <math.h>
#include <string.h>

#include "base/units.h"

static const char *const type_names[] = {"f64", "f32", "f16", "bf16", "i8",  "u8", "i16",
                                         "u16", "i32", "u32", "i64",  "u64", NULL};
static const struct {
    tkn_dtype dtype;
    long double least, most;
} types[] = {
    {TKN_FP64, -0x1.fffffffffffffp1023, 0x1.fffffffffffffp1023},
    {TKN_FP32, -0x1.fffffep127, 0x1.fffffep127},
    {TKN_FP16, -65504, 65504},
    {TKN_BF16, -0x1.fep127, 0x1.fep127},
    {TKN_I8, INT8_MIN, INT8_MAX},
    {TKN_U8, 0, UINT8_MAX},
    {TKN_I16, INT16_MIN, INT16_MAX},
    {TKN_U16, 0, UINT16_MAX},
    {TKN_I32, INT32_MIN, INT32_MAX},
    {TKN_U32, 0, UINT32_MAX},
    {TKN_I64, INT64_MIN, INT64_MAX},
    {TKN_U64, 0, INT64_MAX},
};

/* In the order of tkn_role. */
static const char *const role_names[] = {"in", "out", "inout", NULL};

static tkn_status parse_value(const char *text, int type, const tkn_variables *variables,
                              long double *value)
{
    double real;
    int64_t whole;
    if (tkn_dtype_is_float(types[type].dtype) && tkn_parse_real(text, &real) == TKN_OK) {
        *value = real;
    } else if (tkn_dtype_is_float(types[type].dtype) && strchr(text, '/')) {
        return TKN_FAIL(TKN_ERROR_INPUT, "division is for whole numbers; write a decimal");
    } else {
        TKN_TRY(tkn_expression_evaluate(text, strlen(text), variables, &whole));
        *value = (long double)whole;
    }
    if (*value < types[type].least || *value > types[type].most)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s does not fit in %s", text, type_names[type]);
    return TKN_OK;
}

static tkn_status parse_scalar(const char *text, int type, const tkn_variables *variables,
                               tkn_argument *argument)
{
    long double value;
    TKN_TRY(parse_value(text, type, variables, &value));
    argument->fill.low = (double)value;
    if (!tkn_dtype_is_float(types[type].dtype)) {
        argument->value = (uint64_t)(int64_t)value;
        return TKN_OK;
    }
    _Alignas(double) unsigned char bytes[sizeof argument->value] = {0};
    tkn_fill_host(&argument->fill, bytes, 1);
    memcpy(&argument->value, bytes, sizeof bytes);
    return TKN_OK;
}

static tkn_status parse_contents(char *text, int type, const tkn_variables *variables,
                                 tkn_fill *fill)
{
    long double low, high;
    char *dots = strstr(text, "..");
    if (dots)
        *dots = '\0';
    TKN_TRY(parse_value(text, type, variables, &low));
    TKN_TRY(parse_value(dots ? dots + 2 : text, type, variables, &high));
    const bool whole = !tkn_dtype_is_float(fill->dtype);
    if (high < low)
        return TKN_FAIL(TKN_ERROR_INPUT, "the range ends below its start");
    if (whole ? fmaxl(-low, high) > 0x1p52L : high - low > types[0].most)
        return TKN_FAIL(TKN_ERROR_INPUT, "the values are too large to fill a buffer with");
    fill->low = (double)low;
    fill->width = (double)(high - low + whole);
    return TKN_OK;
}

static tkn_status parse_buffer(char *text, int type, const tkn_variables *variables,
                               tkn_argument *argument)
{
    char *rest = strchr(text, ']');
    if (!rest)
        return TKN_FAIL(TKN_ERROR_INPUT, "a ']' is missing");
    TKN_TRY(tkn_expression_evaluate(text, (size_t)(rest++ - text), variables, &argument->count));
    if (argument->count < 1)
        return TKN_FAIL(TKN_ERROR_INPUT, "the count must be at least 1");
    argument->is_buffer = true;
    char *colon = strchr(rest, ':');
    if (colon) {
        int role;
        *colon = '\0';
        TKN_TRY(tkn_string_choose(colon + 1, role_names, "role", &role));
        argument->role = (tkn_role)role;
    }
    if (*rest && *rest != '=')
        return TKN_FAIL(TKN_ERROR_INPUT, "'%s' is not understood", rest);
    if (*rest && argument->role == TKN_ROLE_OUTPUT)
        return TKN_FAIL(TKN_ERROR_INPUT, "an output starts poisoned; use :inout to give it values");
    if (*rest)
        return parse_contents(rest + 1, type, variables, &argument->fill);
    const bool real = tkn_dtype_is_float(argument->fill.dtype);
    argument->fill.low = real ? -1 : 0;
    argument->fill.width = real ? 2 : 100;
    return TKN_OK;
}

static tkn_status parse(char *text, const tkn_variables *variables, tkn_argument *argument)
{
    char *mark = strpbrk(text, "=[");
    if (!mark)
        return TKN_FAIL(TKN_ERROR_INPUT, "write a scalar as f32=2 and a buffer as f32[1024]");
    const bool is_buffer = *mark == '[';
    *mark = '\0';
    /* The operators' spelling is taken too. */
    if (text[0] == 'f' && text[1] == 'p')
        *++text = 'f';
    int type;
    TKN_TRY(tkn_string_choose(text, type_names, "type", &type));
    argument->fill.dtype = types[type].dtype;
    return is_buffer ? parse_buffer(mark + 1, type, variables, argument)
                     : parse_scalar(mark + 1, type, variables, argument);
}

tkn_status tkn_argument_parse(const char *text, const tkn_variables *variables,
                              tkn_argument *argument)
{
    *argument = (tkn_argument){0};
    char *copy = strdup(text);
    const tkn_status status = copy ? parse(copy, variables, argument) : TKN_NO_MEMORY();
    free(copy);
    return status == TKN_OK ? TKN_OK
                            : TKN_FAIL(status, "--arg '%.200s': %s", text, tkn_error_message());
}
