#include "cli/cases.h"

#include <string.h>
#include <unistd.h>

bool tkn_cli_describes_kernel(const tkn_user_kernel *kernel)
{
    return kernel->name || kernel->grid || kernel->block || kernel->shared || kernel->flops ||
           kernel->bytes || kernel->arguments.count || kernel->defines.count ||
           kernel->includes.count || kernel->options.count;
}

tkn_status tkn_cli_read_cases(const char *command, tkn_user_kernel *kernel, const tkn_words *words,
                              tkn_cases *cases)
{
    if (words->count == 0 || (strchr(words->items[0], '=') && access(words->items[0], F_OK) != 0))
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "%s needs an operator or a file first; see truekern %s --help", command,
                        command);
    const char *subject = words->items[0];
    const tkn_op *op;
    if (tkn_op_find(subject, &op) == TKN_OK) {
        if (tkn_cli_describes_kernel(kernel))
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "%s is built in, and options such as --kernel and --grid are for a "
                            "kernel in a file",
                            subject);
        return tkn_cases_parse(cases, op, words->items + 1, words->count - 1);
    }
    if (!strpbrk(subject, "./") && !tkn_cli_describes_kernel(kernel))
        return TKN_ERROR_INPUT;
    kernel->path = subject;
    return tkn_user_kernel_cases(kernel, words->items + 1, words->count - 1, cases);
}
