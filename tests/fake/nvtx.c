/* An NVTX tool, which prints ranges as they open and close. */
#include <stdio.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "fake.h"

static int push(const char *name)
{
    return fprintf(stderr, "push %s\n", name);
}

static int pop(void)
{
    return fprintf(stderr, "pop\n");
}

EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned count;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &count);
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
