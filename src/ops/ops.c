#include <string.h>

#include "ops/op.h"

const tkn_op *const tkn_ops[] = {
    &tkn_op_gemm, &tkn_op_bmm,  &tkn_op_conv2d, &tkn_op_batchnorm, &tkn_op_add, &tkn_op_addcdiv,
    &tkn_op_copy, &tkn_op_spin, NULL,
};

const char *const tkn_stored_dtype_names[] = {"fp64", "fp32", "fp16", "bf16", NULL};
const char *const tkn_layout_names[] = {"nchw", "nhwc", NULL};

tkn_status tkn_op_find(const char *name, const tkn_op **op)
{
    const char *names[TKN_COUNT(tkn_ops)] = {NULL};
    for (size_t i = 0; tkn_ops[i]; i++)
        names[i] = tkn_ops[i]->name;
    int index;
    TKN_TRY(tkn_string_choose(name, names, "operator", &index));
    *op = tkn_ops[index];
    return TKN_OK;
}

const tkn_param *tkn_op_param(const tkn_op *op, const char *name)
{
    static const tkn_param variable = {"", NULL, "", TKN_PARAM_INTEGER, -0x1p63, 0x1p63, NULL};
    if (!op->params)
        return &variable;
    for (const tkn_param *param = op->params; param->name; param++)
        if (strcmp(param->name, name) == 0)
            return param;
    return NULL;
}

int tkn_params_choice(const json_t *params, const char *key, const char *const *choices)
{
    int index = 0;
    if (tkn_json_get_string(params, key))
        tkn_string_choose(tkn_json_get_string(params, key), choices, key, &index);
    return index;
}
