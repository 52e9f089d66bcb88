/* The winners' workspace. Each stream has its own, and so has each stream of each capture, for as
 * long as any graph made from that capture lives. */
#pragma once

#include "base/vec.h"
#include "device/private.h"

typedef TKN_VEC(struct tkn_workspace_block *) tkn_workspaces;

/* Call it for every captured launch, even with no bytes, so that the graph is known to be alive. */
tkn_status tkn_workspace_find(tkn_workspaces *all, const tkn_device *device, void *stream,
                              const tkn_stream_state *state, size_t bytes, void **data);

bool tkn_workspaces_serve_a_graph(const tkn_workspaces *all);
void tkn_workspaces_free(tkn_workspaces *all, const tkn_device *device);
