/* The cases that a command runs: those of a built-in operator, or of a kernel in a file. */
#pragma once

#include "cli/command.h"
#include "ops/kernel/kernel.h"

/* For settings with a tkn_user_kernel named `kernel`. */
/* clang-format off */
#define TKN_KERNEL_OPTIONS(settings) \
    {"kernel", TKN_OPTION_TEXT, offsetof(settings, kernel.name), "NAME", "the kernel in FILE, if it has several", .opens = "options for a kernel in a file"}, \
    {"grid", TKN_OPTION_TEXT, offsetof(settings, kernel.grid), "X[,Y,Z]", "blocks to launch"}, \
    {"block", TKN_OPTION_TEXT, offsetof(settings, kernel.block), "X[,Y,Z]", "threads in a block"}, \
    {"shared", TKN_OPTION_TEXT, offsetof(settings, kernel.shared), "BYTES", "dynamic shared memory"}, \
    {"arg", TKN_OPTION_LIST, offsetof(settings, kernel.arguments), "ARG", "the next argument: TYPE=VALUE, or a buffer, TYPE[COUNT][=VALUE|=LOW..HIGH][:in|:out|:inout]. The types are f64, f32, f16, bf16, and i or u with 8, 16, 32 or 64"}, \
    {"flops", TKN_OPTION_TEXT, offsetof(settings, kernel.flops), "N", "floating-point operations in a launch"}, \
    {"bytes", TKN_OPTION_TEXT, offsetof(settings, kernel.bytes), "N", "bytes that a launch must move"}, \
    {"define", TKN_OPTION_LIST, offsetof(settings, kernel.defines), "NAME[=V]", "define a macro; without =V, it gets the value of the swept variable NAME", .letter = 'D'}, \
    {"include", TKN_OPTION_LIST, offsetof(settings, kernel.includes), "DIR", "search here for headers", .letter = 'I'}, \
    {"nvrtc", TKN_OPTION_LIST, offsetof(settings, kernel.options), "OPTION", "pass an option to the compiler"}
/* clang-format on */

bool tkn_cli_describes_kernel(const tkn_user_kernel *kernel);

/* The first word is the operator or the file. Free the cases and the kernel either way. */
tkn_status tkn_cli_read_cases(const char *command, tkn_user_kernel *kernel, const tkn_words *words,
                              tkn_cases *cases);
