/* Of cuDNN there is only what decides whether a copy is fit for use, and handles that leak. */
#include <stdlib.h>

#include "fake.h"

EXPORT size_t cudnnGetVersion(void);
size_t cudnnGetVersion(void)
{
    return (size_t)fake_setting("FAKE_CUDNN_VERSION", 91900);
}

EXPORT size_t cudnnGetCudartVersion(void);
size_t cudnnGetCudartVersion(void)
{
    return 13000;
}

EXPORT int cudnnCreate(void **handle);
int cudnnCreate(void **handle)
{
    *handle = NULL;
    return 0;
}

EXPORT int cudnnDestroy(void *handle);
int cudnnDestroy(void *handle)
{
    return 0;
}
