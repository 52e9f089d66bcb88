#include "device/partition.h"

#include <string.h>
#include <truekern/overlap.h>

enum { MOST_GROUPS = 256 };

/* Groups can be combined only if one call split them, so the smallest groups are asked for. */
typedef struct sm_split {
    CUdevResource groups[MOST_GROUPS], spare;
    tkn_sm_groups grain;
} sm_split;

static tkn_status cut(const tkn_device *device, sm_split *all)
{
    CUdevResource whole = {0};
    unsigned count = MOST_GROUPS;
    TKN_TRY(TKN_CUDA(cuDeviceGetDevResource, device->gpu->handle, &whole, CU_DEV_RESOURCE_TYPE_SM));
    TKN_TRY(TKN_CUDA(cuDevSmResourceSplitByCount, all->groups, &count, &whole, &all->spare, 0, 1));
    if (count < 2)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "the card is too small to split");
    const bool has_spare = all->spare.type == CU_DEV_RESOURCE_TYPE_SM;
    all->grain = (tkn_sm_groups){(int)all->groups[0].sm.smCount, (int)count,
                                 has_spare ? (int)all->spare.sm.smCount : 0};
    return TKN_OK;
}

/* The caller frees it, even after a failure. */
static tkn_status make_split(const tkn_device *device, sm_split **all)
{
    *all = NULL;
    if (!tkn_driver.cuGreenCtxStreamCreate)
        return TKN_FAIL(
            TKN_ERROR_UNAVAILABLE,
            "green contexts need a driver for CUDA 12.5 or later, and this is for %d.%d",
            tkn_driver_version() / 1000, tkn_driver_version() % 1000 / 10);
    if (!(*all = calloc(1, sizeof **all)))
        return TKN_NO_MEMORY();
    if (cut(device, *all) != TKN_OK)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "%s has no green contexts: %s", device->name,
                        tkn_error_message());
    return TKN_OK;
}

tkn_status tkn_partition_query_groups(const tkn_device *device, tkn_sm_groups *grain)
{
    sm_split *all;
    const tkn_status status = make_split(device, &all);
    *grain = status == TKN_OK ? all->grain : (tkn_sm_groups){0};
    free(all);
    return status;
}

static tkn_status join(const tkn_device *device, CUdevResource *from, int count, CUgreenCtx *part)
{
    CUdevResourceDesc description;
    TKN_TRY(TKN_CUDA(cuDevResourceGenerateDesc, &description, from, (unsigned)count));
    return TKN_CUDA(cuGreenCtxCreate, part, description, device->gpu->handle,
                    CU_GREEN_CTX_DEFAULT_STREAM);
}

/* A partition takes the leftover SMs when whole groups cannot make up its size. */
static tkn_status deal(const tkn_device *device, sm_split *all, const int *sms, size_t count,
                       CUgreenCtx *parts)
{
    const tkn_sm_groups *grain = &all->grain;
    int left = grain->groups, spare = grain->spare;
    for (size_t i = 0; i < count; i++) {
        if (sms[i] == 0)
            continue;
        const int extra = sms[i] % grain->unit || sms[i] / grain->unit > left ? spare : 0;
        const int groups = (sms[i] - extra) / grain->unit;
        if (sms[i] < extra || (sms[i] - extra) % grain->unit || groups > left)
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "there is no partition of %d SMs%s: the GPU splits into %d "
                            "groups of %d, and one partition may have the other %d",
                            sms[i], left < grain->groups ? " left" : "", grain->groups, grain->unit,
                            grain->spare);
        CUdevResource *chosen = calloc((size_t)groups + 1, sizeof *chosen);
        if (!chosen)
            return TKN_NO_MEMORY();
        memcpy(chosen, &all->groups[grain->groups - left], (size_t)groups * sizeof *chosen);
        chosen[groups] = all->spare;
        const tkn_status status = join(device, chosen, groups + (extra > 0), &parts[i]);
        free(chosen);
        TKN_TRY(status);
        left -= groups;
        spare -= extra;
    }
    return TKN_OK;
}

tkn_status tkn_partition_make(const tkn_device *device, const int *sms, size_t count,
                              CUgreenCtx *parts)
{
    sm_split *all;
    tkn_status status = make_split(device, &all);
    if (status == TKN_OK)
        status = deal(device, all, sms, count, parts);
    free(all);
    return status;
}

int tkn_stream_sms(void *stream)
{
    CUgreenCtx part = NULL;
    CUdevResource resource = {0};
    if ((!tkn_driver_version() && tkn_driver_load() != TKN_OK) || !tkn_driver.cuStreamGetGreenCtx ||
        tkn_driver.cuStreamGetGreenCtx(stream, &part) != CUDA_SUCCESS || !part ||
        tkn_driver.cuGreenCtxGetDevResource(part, &resource, CU_DEV_RESOURCE_TYPE_SM) !=
            CUDA_SUCCESS)
        return 0;
    return (int)resource.sm.smCount;
}
