#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "base/file.h"
#include "cli/command.h"

static void on_file_too_large(int number)
{
}

void tkn_cli_guard_streams(void)
{
    /* Otherwise the next file opened would take a closed stream's number, and get its text. */
    for (int number = 0; number <= 2; number++)
        if (fcntl(number, F_GETFD) < 0)
            open("/dev/null", (number == 0 ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
    /* The write then fails. Unlike ignoring it, a handler is not passed on to other programs. */
    if (signal(SIGXFSZ, on_file_too_large) == SIG_IGN)
        signal(SIGXFSZ, SIG_IGN);
}

int tkn_cli_finish(int exit_status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return exit_status;
    const int failure = tkn_cli_fail(
        TKN_FAIL(TKN_ERROR_INPUT, "cannot write to standard output: %s", strerror(errno)));
    return exit_status ? exit_status : failure;
}

int tkn_cli_fail(tkn_status status)
{
    tkn_cli_say("", tkn_error_message());
    if (status == TKN_ERROR_INPUT || status == TKN_ERROR_MEMORY)
        return TKN_EXIT_USAGE;
    return status == TKN_ERROR_UNAVAILABLE ? TKN_EXIT_MISSING : TKN_EXIT_FAILED;
}

int tkn_cli_exit(tkn_status status)
{
    return status == TKN_OK ? TKN_EXIT_FINE : tkn_cli_fail(status);
}

tkn_status tkn_cli_write(const char *path, tkn_text *text)
{
    const tkn_status status =
        text->failed ? TKN_NO_MEMORY() : tkn_file_write(path, tkn_text_get(text), text->length);
    tkn_text_free(text);
    return status;
}

tkn_status tkn_cli_write_json(json_t *document, const char *path)
{
    tkn_text out = {0};
    tkn_json_add_document(&out, json_incref(document));
    return tkn_cli_write(path, &out);
}

tkn_status tkn_cli_show(json_t *document, const char *json_path,
                        void (*render)(const json_t *document, tkn_text *out))
{
    tkn_text out = {0};
    if (json_path)
        TKN_TRY(tkn_cli_write_json(document, json_path));
    if (tkn_file_is_stdout(json_path))
        return TKN_OK;
    render(document, &out);
    return tkn_cli_write("-", &out);
}
