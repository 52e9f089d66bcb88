#include "ops/param/variant.h"

#include <math.h>
#include <string.h>

enum { MOST_DEPTH = 32 };

typedef enum arg_type {
    TENSOR,
    INT,
    LONG,
    FLOAT,
    DOUBLE,
    BOOL,
    STR,
    DEVICE,
    NONE,
    LIST,
    TUPLE
} arg_type;
static const char *const type_names[] = {"tensor", "int",         "long",  "float",
                                         "double", "bool",        "str",   "device",
                                         "none",   "genericlist", "tuple", NULL};
static const char *const dtype_names[] = {"float", "double", "float16", "bfloat16", "uint8", "int8",
                                          "int16", "int",    "long",    "bool",     NULL};

#define MACROS "__range__", "__list__", "__copy__"
static const char *const macros[] = {MACROS, NULL};
static const char *const tensor_keys[] = {"type", "dtype", "shape", "requires_grad", MACROS, NULL};
/* The last three are the embedding operator's files. */
static const char *const value_keys[] = {
    "type",           "value",          "value_range",    MACROS,
    "indices_tensor", "offsets_tensor", "weights_tensor", NULL};

typedef struct walk {
    tkn_param_reader *reader;
    tkn_variant *variant;
    tkn_iterator iterator;
    int depth;
    const char *idle; /* why macros do nothing here; NULL where they act */
} walk;

static bool is_type(const json_t *arg, arg_type type)
{
    const char *name = tkn_json_get_string(arg, "type");
    return name && strcmp(name, type_names[type]) == 0;
}

static bool names(const json_t *arg, const char *macro, const char *key)
{
    const json_t *list = json_object_get(arg, macro);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)), key) == 0)
            return true;
    return false;
}

static bool is_ranged(const walk *self, const json_t *arg, const char *key)
{
    return !self->idle && names(arg, "__range__", key);
}

static tkn_status add_axis(const walk *self, tkn_axis axis)
{
    TKN_TRY(TKN_VEC_PUSH(&self->variant->axes, axis));
    json_incref(axis.choices);
    self->variant->count *= axis.count;
    return TKN_OK;
}

static tkn_status add_choices(const walk *self, json_t *arg, const char *key)
{
    json_t *choices = json_object_get(arg, key);
    if (json_array_size(choices) == 0)
        return TKN_REFUSE(self->reader,
                          "a macro names %s, so it must be a list of one or more choices", key);
    return add_axis(
        self, (tkn_axis){arg, key, .choices = choices, .count = (double)json_array_size(choices)});
}

static tkn_status add_range(const walk *self, const json_t *range, tkn_axis axis)
{
    const size_t size = json_array_size(range);
    json_int_t part[3] = {0, 0, 1};
    bool whole = size == 2 || size == 3;
    for (size_t i = 0; whole && i < size; i++) {
        whole = json_is_integer(json_array_get(range, i));
        part[i] = json_integer_value(json_array_get(range, i));
    }
    if (!whole)
        return TKN_REFUSE(self->reader,
                          "a range is [first, last] or [first, last, step], in whole numbers");
    if (part[2] == 0)
        return TKN_REFUSE(self->reader, "the range's step is 0");
    /* PARAM stops before last + 1 whichever way it goes. */
    const long double count = ceill(((long double)part[1] + 1 - part[0]) / part[2]);
    if (count < 1)
        return TKN_REFUSE(self->reader, "the range [%lld, %lld, %lld] is empty", part[0], part[1],
                          part[2]);
    const long double last = part[0] + (count - 1) * part[2];
    if (part[2] < 0 && last + part[2] >= part[1])
        tkn_param_reader_warn(self->reader, TKN_WARN_RANGE_END,
                              "as in PARAM, the falling range [%lld, %lld, %lld] ends at %.0Lf",
                              part[0], part[1], part[2], last);
    axis.first = part[0];
    axis.step = part[2];
    axis.count = (double)count;
    return add_axis(self, axis);
}

static tkn_status read_dtype(const walk *self, json_t *arg)
{
    const json_t *dtype = json_object_get(arg, "dtype");
    int unused;
    if (!is_ranged(self, arg, "dtype")) {
        if (json_is_array(dtype))
            return TKN_REFUSE(self->reader, "dtype is a list, but %s",
                              self->idle ? self->idle : "__range__ does not name it");
        return tkn_param_reader_choose(self->reader, dtype, dtype_names, "dtype", &unused);
    }
    for (size_t i = 0; i < json_array_size(dtype); i++)
        TKN_TRY(tkn_param_reader_choose(self->reader, json_array_get(dtype, i), dtype_names,
                                        "dtype", &unused));
    return add_choices(self, arg, "dtype");
}

static tkn_status read_shape(const walk *self, json_t *arg)
{
    json_t *shape = json_object_get(arg, "shape"), *side;
    if (!json_is_array(shape))
        return TKN_REFUSE(self->reader, "a tensor needs a shape, such as [64, 64]");
    size_t i;
    json_array_foreach (shape, i, side) {
        const size_t mark = tkn_param_reader_enter_item(self->reader, "shape", i);
        if (json_is_array(side) && !is_ranged(self, arg, "shape"))
            return TKN_REFUSE(self->reader, "this is a range, but %s",
                              self->idle ? self->idle : "__range__ does not name shape");
        if (json_is_array(side))
            TKN_TRY(add_range(self, side, (tkn_axis){shape, .side = i}));
        else if (!json_is_integer(side))
            return TKN_REFUSE(self->reader,
                              "a side must be a whole number, with no quotes or point");
        tkn_param_reader_leave(self->reader, mark);
    }
    return TKN_OK;
}

static tkn_status read_tensor(const walk *self, json_t *arg)
{
    const json_t *flag = json_object_get(arg, "requires_grad");
    if (flag && !json_is_boolean(flag))
        return TKN_REFUSE(self->reader, "requires_grad must be true or false");
    /* Whichever of the two comes first in the file changes more slowly. */
    bool shape_leads = false;
    const char *key;
    json_t *unused;
    json_object_foreach (arg, key, unused) {
        shape_leads = strcmp(key, "shape") == 0;
        if (shape_leads || strcmp(key, "dtype") == 0)
            break;
    }
    TKN_TRY(shape_leads ? read_shape(self, arg) : read_dtype(self, arg));
    return shape_leads ? read_dtype(self, arg) : read_shape(self, arg);
}

/* PARAM hands a value on as it is, so a list passes, and so does an int of 2.5. */
static bool fits(const json_t *value, arg_type type, int depth)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (depth > MOST_DEPTH || !fits(json_array_get(value, i), type, depth + 1))
            return false;
    if (json_is_array(value) || json_is_null(value))
        return true;
    const size_t length = json_string_length(value);
    if (type <= DOUBLE && depth == 0 && length > 0)
        return tkn_unbounded_length(json_string_value(value)) == length;
    if (json_is_string(value))
        return type == STR || type == DEVICE;
    return type != STR && !json_is_object(value);
}

static tkn_status check_draw(const walk *self, const json_t *arg, arg_type type)
{
    const json_t *ends = json_object_get(arg, "value_range");
    if (!ends || type > DOUBLE)
        return type == STR ? TKN_OK
                           : TKN_REFUSE(self->reader, "the %s has no value", type_names[type]);
    const json_t *low = json_array_get(ends, 0), *high = json_array_get(ends, 1);
    const bool numbers = type <= LONG ? json_is_integer(low) && json_is_integer(high)
                                      : json_is_number(low) && json_is_number(high);
    if (json_array_size(ends) != 2 || !numbers || json_number_value(low) > json_number_value(high))
        return TKN_REFUSE(self->reader, "value_range must be [lowest, highest], each of type %s",
                          type_names[type]);
    return TKN_OK;
}

static tkn_status read_scalar(const walk *self, json_t *arg, arg_type type)
{
    const json_t *value = json_object_get(arg, "value");
    if (!value)
        return check_draw(self, arg, type);
    if (!fits(value, type, 0))
        return TKN_REFUSE(self->reader,
                          "the value is not of type %s; only a str or a device has quotes",
                          type_names[type]);
    if (self->iterator == TKN_ITERATOR_EMBEDDING && !self->idle && json_object_get(arg, "__list__"))
        return add_choices(self, arg, "value");
    if (!is_ranged(self, arg, "value"))
        return TKN_OK;
    if (type <= LONG)
        return add_range(self, value, (tkn_axis){arg, "value"});
    if (type > DOUBLE)
        return add_choices(self, arg, "value");
    tkn_param_reader_warn(self->reader, TKN_WARN_NO_EFFECT,
                          "as in PARAM, __range__ does not expand a %s, so the value is "
                          "passed whole; write a variant for each",
                          type_names[type]);
    return TKN_OK;
}

static tkn_status read_arg(const walk *self, json_t *arg, bool positional);

static tkn_status read_items(const walk *self, json_t *arg)
{
    json_t *items = json_object_get(arg, "value"), *item;
    if (!json_is_array(items))
        return TKN_REFUSE(self->reader, "the value must be a list of arguments");
    walk inner = *self;
    if (++inner.depth > MOST_DEPTH)
        return TKN_REFUSE(self->reader, "lists may be nested %d deep at most", MOST_DEPTH);
    if (!self->idle && !names(arg, "__range__", "value"))
        inner.idle = "the enclosing list has no \"__range__\": [\"value\"]";
    size_t i;
    json_array_foreach (items, i, item) {
        const size_t mark = tkn_param_reader_enter_item(self->reader, "value", i);
        TKN_TRY(read_arg(&inner, item, false));
        tkn_param_reader_leave(self->reader, mark);
    }
    return TKN_OK;
}

static tkn_status check_macro(const walk *self, const json_t *arg, arg_type type, const char *macro)
{
    static const char *const of_tensors[] = {"shape", "dtype", NULL}, *const of_others[] = {"value",
                                                                                            NULL};
    const json_t *list = json_object_get(arg, macro);
    if (list && !json_is_array(list))
        return TKN_REFUSE(self->reader, "%s must be a list of keys, such as [\"%s\"]", macro,
                          type == TENSOR ? "shape" : "value");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const size_t mark = tkn_param_reader_enter_item(self->reader, macro, i);
        const json_t *key = json_array_get(list, i);
        int unused;
        TKN_TRY(tkn_param_reader_choose(self->reader, key, type == TENSOR ? of_tensors : of_others,
                                        "key", &unused));
        if (!json_object_get(arg, json_string_value(key)))
            return TKN_REFUSE(self->reader, "the argument has no %s", json_string_value(key));
        tkn_param_reader_leave(self->reader, mark);
    }
    return TKN_OK;
}

/* PARAM ignores these silently, and the user gets one case instead of a sweep. */
static void warn_of_idle_macros(const walk *self, const json_t *arg, bool can_copy)
{
    for (const char *const *macro = macros; self->idle && *macro; macro++)
        if (json_object_get(arg, *macro))
            tkn_param_reader_warn(self->reader, TKN_WARN_NO_EFFECT, "%s does nothing, since %s",
                                  *macro, self->idle);
    if (!self->idle && self->iterator == TKN_ITERATOR_RANGE && json_object_get(arg, "__list__"))
        tkn_param_reader_warn(self->reader, TKN_WARN_NO_EFFECT,
                              "as in PARAM, only the embedding operator's input iterator "
                              "expands __list__, so the value is passed whole; use __range__, or a "
                              "variant for each value");
    if (!self->idle && !can_copy && json_object_get(arg, "__copy__"))
        tkn_param_reader_warn(
            self->reader, TKN_WARN_NO_EFFECT,
            "__copy__ does nothing, since it acts only on a tensor that is itself in args");
}

static tkn_status read_arg(const walk *self, json_t *arg, bool positional)
{
    const bool like_tensor = is_type(arg, TENSOR) || json_object_get(arg, "shape");
    TKN_TRY(tkn_param_reader_check_keys(self->reader, arg, like_tensor ? tensor_keys : value_keys));
    int type;
    TKN_TRY(tkn_param_reader_choose(self->reader, json_object_get(arg, "type"), type_names, "type",
                                    &type));
    TKN_TRY(check_macro(self, arg, type, "__range__"));
    TKN_TRY(check_macro(self, arg, type, "__list__"));
    if (type != NONE)
        TKN_TRY(type == TENSOR ? read_tensor(self, arg)
                : type >= LIST ? read_items(self, arg)
                               : read_scalar(self, arg, type));
    const bool can_copy = positional && type == TENSOR;
    warn_of_idle_macros(self, arg, can_copy);
    /* Copies are read later, once every shape is known to be sound. */
    for (const char *const *macro = macros; self->iterator != TKN_ITERATOR_DEFAULT && *macro;
         macro++)
        if (!can_copy || strcmp(*macro, "__copy__") != 0)
            json_object_del(arg, *macro);
    return TKN_OK;
}

/* As in Python, a negative index counts from the end. */
static bool find_index(json_int_t index, const json_t *list, size_t *found)
{
    *found = (size_t)index + (index < 0 ? json_array_size(list) : 0);
    return *found < json_array_size(list);
}

static json_t *shape_of(const json_t *variant, size_t arg)
{
    return json_object_get(json_array_get(json_object_get(variant, "args"), arg), "shape");
}

static tkn_status read_copy(const walk *self, json_t *rule, size_t to_arg)
{
    const json_t *pattern = self->variant->pattern, *args = json_object_get(pattern, "args");
    json_int_t to_side, from_arg, from_side;
    if (json_unpack_ex(rule, NULL, JSON_STRICT, "{s[I[II]]}", "shape", &to_side, &from_arg,
                       &from_side) != 0) {
        const char *key = json_object_iter_key(json_object_iter(rule));
        if (key && strcmp(key, "shape") != 0)
            return TKN_REFUSE(self->reader, "unknown key '%s'; only shape can be copied", key);
        return TKN_REFUSE(self->reader, "a copy is {\"shape\": [side, [argument, its side]]}");
    }
    tkn_side_copy copy = {.to_arg = to_arg};
    if (!find_index(to_side, shape_of(pattern, to_arg), &copy.to_side))
        return TKN_REFUSE(self->reader, "this tensor has no side %lld", to_side);
    if (!find_index(from_arg, args, &copy.from_arg))
        return TKN_REFUSE(self->reader, "there is no argument %lld to copy from", from_arg);
    if (!is_type(json_array_get(args, copy.from_arg), TENSOR))
        return TKN_REFUSE(self->reader, "argument %lld is not a tensor", from_arg);
    if (!find_index(from_side, shape_of(pattern, copy.from_arg), &copy.from_side))
        return TKN_REFUSE(self->reader, "argument %lld has no side %lld", from_arg, from_side);
    return TKN_VEC_PUSH(&self->variant->copies, copy);
}

static tkn_status read_copies(const walk *self, json_t *arg, bool positional, size_t index)
{
    const json_t *rules = json_object_get(arg, "__copy__");
    if (rules && !json_is_array(rules))
        return TKN_REFUSE(self->reader,
                          "__copy__ must be a list, such as [{\"shape\": [0, [1, 0]]}]");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const size_t mark = tkn_param_reader_enter_item(self->reader, "__copy__", i);
        TKN_TRY(read_copy(self, json_array_get(rules, i), index));
        tkn_param_reader_leave(self->reader, mark);
    }
    json_object_del(arg, "__copy__");
    return TKN_OK;
}

static tkn_status check_sides(const walk *self, json_t *arg, bool positional, size_t index)
{
    const bool is_tensor = is_type(arg, TENSOR);
    const char *key = is_tensor ? "shape" : "value";
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(arg, key), i, item) {
        const size_t mark = tkn_param_reader_enter_item(self->reader, key, i);
        if (is_tensor && json_integer_value(item) < 0)
            return TKN_REFUSE(self->reader,
                              "this side comes to %lld; __copy__ fills sides from left "
                              "to right, for tensors in args and under RangeConfigIterator",
                              json_integer_value(item));
        if (!is_tensor)
            TKN_TRY(check_sides(self, item, false, i));
        tkn_param_reader_leave(self->reader, mark);
    }
    return TKN_OK;
}

static tkn_status read_top_arg(const walk *self, json_t *arg, bool positional, size_t index)
{
    return read_arg(self, arg, positional);
}

static tkn_status visit_args(const walk *self, json_t *variant,
                             tkn_status (*visit)(const walk *, json_t *, bool positional,
                                                 size_t index))
{
    json_t *arg;
    size_t i;
    json_array_foreach (json_object_get(variant, "args"), i, arg) {
        const size_t mark = tkn_param_reader_enter_item(self->reader, "args", i);
        TKN_TRY(visit(self, arg, true, i));
        tkn_param_reader_leave(self->reader, mark);
    }
    const char *key;
    json_object_foreach (json_object_get(variant, "kwargs"), key, arg) {
        const size_t mark = tkn_param_reader_enter(self->reader, "kwargs");
        tkn_param_reader_enter(self->reader, key);
        TKN_TRY(visit(self, arg, false, 0));
        tkn_param_reader_leave(self->reader, mark);
    }
    return TKN_OK;
}

static bool set_axis(const tkn_axis *axis, size_t step)
{
    /* Unsigned, since the product may wrap though the sum fits. */
    const uint64_t number = (uint64_t)axis->first + step * (uint64_t)axis->step;
    json_t *value = axis->choices ? json_incref(json_array_get(axis->choices, step))
                                  : json_integer((json_int_t)number);
    return (axis->key ? json_object_set_new(axis->holder, axis->key, value)
                      : json_array_set_new(axis->holder, axis->side, value)) == 0;
}

json_t *tkn_variant_expand(const tkn_variant *variant, size_t index)
{
    for (size_t i = variant->axes.count; i-- > 0;) {
        const tkn_axis *axis = &variant->axes.items[i];
        if (!set_axis(axis, index % (size_t)axis->count))
            return NULL;
        index /= (size_t)axis->count;
    }
    json_t *expanded = json_deep_copy(variant->pattern);
    TKN_EACH (copy, &variant->copies)
        json_array_set(shape_of(expanded, copy->to_arg), copy->to_side,
                       json_array_get(shape_of(expanded, copy->from_arg), copy->from_side));
    return expanded;
}

static tkn_status check_expansion(const walk *self, size_t index)
{
    json_auto_t *expanded = tkn_variant_expand(self->variant, index);
    return expanded ? visit_args(self, expanded, check_sides) : TKN_NO_MEMORY();
}

tkn_status tkn_variant_read(tkn_param_reader *reader, json_t *source, tkn_iterator iterator,
                            tkn_variant *variant)
{
    static const char *const keys[] = {"args", "kwargs", NULL};
    *variant = (tkn_variant){.count = 1};
    TKN_TRY(tkn_param_reader_check_keys(reader, source, keys));
    json_t *args = json_object_get(source, "args"), *kwargs = json_object_get(source, "kwargs");
    if (args && !json_is_array(args) && !json_is_null(args))
        return TKN_REFUSE(reader, "args must be a list of arguments");
    if (kwargs && !json_is_object(kwargs) && !json_is_null(kwargs))
        return TKN_REFUSE(reader, "kwargs must be an object, from name to argument");
    const bool expands = iterator != TKN_ITERATOR_DEFAULT;
    variant->pattern = expands ? json_pack("{sO* sO*}", "args", args, "kwargs",
                                           json_object_size(kwargs) ? kwargs : NULL)
                               : json_incref(source);
    if (!variant->pattern)
        return TKN_NO_MEMORY();
    const walk self = {reader, variant, iterator,
                       .idle =
                           expands ? NULL : "the operator's iterator is not RangeConfigIterator"};
    TKN_TRY(visit_args(&self, variant->pattern, read_top_arg));
    if (expands)
        TKN_TRY(visit_args(&self, variant->pattern, read_copies));
    if (variant->count > 0x1p53)
        return TKN_OK; /* the caller refuses far fewer */
    /* Every range has its least value at one of its ends. */
    TKN_TRY(check_expansion(&self, 0));
    return check_expansion(&self, (size_t)variant->count - 1);
}

void tkn_variant_free(tkn_variant *variant)
{
    TKN_EACH (axis, &variant->axes)
        json_decref(axis->choices);
    TKN_VEC_FREE(&variant->axes);
    TKN_VEC_FREE(&variant->copies);
    json_decref(variant->pattern);
}
