/* Records each graph that is launched from the device, whole, as one piece of work.
 *
 * CUPTI does that only if whole-graph tracing was on when the context and that graph were made. But
 * a graph that the host launches while it is on gets no records of its nodes. So it is on from the
 * start and from each instantiation of such a graph, until any other is instantiated or launched.
 */
#pragma once

#include "recorder/cupti.h"

/* Before CUDA has made a context. It takes 16 MiB of each GPU. */
void tkn_device_graphs_start(CUpti_SubscriberHandle subscriber);

/* The driver's calls whose callbacks must stay enabled, and what those run. */
bool tkn_device_graphs_need(CUpti_CallbackId id);
void tkn_device_graphs_follow(CUpti_CallbackId id, const CUpti_CallbackData *call);

/* Before another tool gets CUPTI. */
void tkn_device_graphs_stop(void);
