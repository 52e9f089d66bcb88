#include "tune/workspace.h"

#include <stdatomic.h>

typedef struct tkn_workspace_block {
    void *data;
    size_t bytes;
    bool captured;
    uint64_t id;
    void *stream;     /* tells apart the streams of one capture, which may run side by side */
    atomic_bool free; /* every graph that used it has been destroyed */
} block;

/* The driver calls it from a thread of its own, which must not call CUDA. */
static void on_graph_destroyed(void *held)
{
    ((block *)held)->free = true;
}

/* If the graph cannot retain it, the block is simply never reused. */
static void retain_in_graph(block *self, CUgraph graph)
{
    CUuserObject object;
    if (tkn_driver.cuUserObjectCreate(&object, self, on_graph_destroyed, 1,
                                      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) == CUDA_SUCCESS)
        tkn_driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

/* A block that is outgrown may still be in use, and is kept. Doubling bounds that waste. */
static tkn_status add_block(tkn_workspaces *all, const tkn_device *device, size_t bytes,
                            block **added)
{
    size_t size = bytes ? 1 << 12 : 0;
    while (size < bytes)
        size *= 2;
    TKN_TRY(TKN_VEC_RESERVE(all, all->count + 1));
    void *data = NULL;
    block *self = calloc(1, sizeof *self);
    const tkn_status status = !self         ? TKN_NO_MEMORY()
                              : size == 0   ? TKN_OK
                              : device->gpu ? TKN_CUDA(cuMemAlloc, (CUdeviceptr *)&data, size)
                                            : tkn_host_allocate(size, &data);
    if (status != TKN_OK) {
        free(self);
        return TKN_FAIL(status, "cannot allocate a workspace of %zu bytes: %s", size,
                        tkn_error_message());
    }
    self->data = data;
    self->bytes = size;
    *added = all->items[all->count++] = self;
    return TKN_OK;
}

tkn_status tkn_workspace_find(tkn_workspaces *all, const tkn_device *device, void *stream,
                              const tkn_stream_state *state, size_t bytes, void **data)
{
    const bool captured = state->graph;
    block *found = NULL;
    *data = NULL;
    if (bytes == 0 && !captured)
        return TKN_OK;
    TKN_EACH (slot, all) {
        block *self = *slot;
        if (self->bytes < bytes)
            continue;
        if (self->free) {
            found = found && found->bytes <= self->bytes ? found : self;
        } else if (self->captured == captured && self->id == state->id &&
                   (!captured || self->stream == stream)) {
            *data = self->data;
            return TKN_OK;
        }
    }
    if (!found)
        TKN_TRY(add_block(all, device, bytes, &found));
    found->captured = captured;
    found->id = state->id;
    found->stream = stream;
    found->free = false;
    if (captured)
        retain_in_graph(found, state->graph);
    *data = found->data;
    return TKN_OK;
}

bool tkn_workspaces_serve_a_graph(const tkn_workspaces *all)
{
    TKN_EACH (slot, all)
        if ((*slot)->captured && !(*slot)->free)
            return true;
    return false;
}

void tkn_workspaces_free(tkn_workspaces *all, const tkn_device *device)
{
    TKN_EACH (slot, all) {
        if (!device->gpu)
            free((*slot)->data);
        else if ((*slot)->data)
            tkn_driver.cuMemFree((CUdeviceptr)(*slot)->data);
        free(*slot);
    }
    TKN_VEC_FREE(all);
}
