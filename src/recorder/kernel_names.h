/* Before CUDA 13.4 update 1, CUPTI can give a kernel the name of one whose module has been
 * unloaded. The launch itself has the right name, so that is kept until the kernel's record
 * arrives. */
#pragma once

#include "recorder/recorder.h"

/* One thread at a time may call these. */
void tkn_kernel_names_note(const tkn_record *launch);
void tkn_kernel_names_correct(tkn_record *kernel);
