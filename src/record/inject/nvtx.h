/* NVTX's ranges, marks, domains and thread names. We are the tool that NVTX calls, and not CUPTI,
 * which costs less, lets a range start the capture, and works before CUDA has started. */
#pragma once

void tkn_nvtx_reset_in_child(void);
