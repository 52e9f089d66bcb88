/* Records each CUDA graph that is launched from the device as one GPU event.
 *
 * CUPTI does that only if whole-graph tracing was on when the context and that graph were made. But
 * a graph that the host launches while it is on gets no records of its nodes. So it is on from the
 * start and from each instantiation of such a graph, until any other is instantiated or launched.
 */
#pragma once

#include "recorder/cupti.h"

/* Call it before CUDA has made a context. It takes 16 MiB on each GPU. */
void tkn_device_graphs_start(CUpti_SubscriberHandle subscriber);

/* Which driver calls need their callbacks enabled, and the handler of those callbacks. */
bool tkn_device_graphs_need(CUpti_CallbackId id);
void tkn_device_graphs_follow(CUpti_CallbackId id, const CUpti_CallbackData *call);

/* Call it before another tool gets CUPTI. */
void tkn_device_graphs_stop(void);
