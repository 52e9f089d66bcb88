#include "cli/terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/secrets.h"

enum { PIPE_WIDTH = 100, LEAST_WIDTH = 60 };

static int status_bytes;

void tkn_cli_say(const char *what, const char *which)
{
    TKN_AUTO(tkn_text) printable = {0};
    tkn_text_add_masked(&printable, which);
    if (printable.data)
        tkn_string_make_printable(printable.data);
    tkn_cli_clear_status();
    fprintf(stderr, "truekern: %s%s\n", what, tkn_text_get(&printable));
}

void tkn_cli_notice(void *unused, const char *sentence)
{
    tkn_cli_say("", sentence);
}

bool tkn_cli_show_status(const char *format, ...)
{
    if (!isatty(STDERR_FILENO))
        return false;
    /* The line is cut to the width, since a wrapped line could not be erased. */
    char line[PIPE_WIDTH];
    const size_t width = tkn_cli_width(stderr);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, width < sizeof line ? width : sizeof line, format, arguments);
    va_end(arguments);
    tkn_string_make_printable(line);
    fprintf(stderr, "%-*s\r", status_bytes, line);
    status_bytes = (int)strlen(line);
    return true;
}

void tkn_cli_clear_status(void)
{
    if (status_bytes > 0)
        tkn_cli_show_status("%s", "");
}

void tkn_cli_show_progress(size_t done, size_t total, const char *title)
{
    char line[TKN_ERROR_BYTES];
    snprintf(line, sizeof line, "[%zu/%zu] %s", done + 1, total, title);
    tkn_string_make_printable(line);
    if (!tkn_cli_show_status("%s", line) && total > 1)
        fprintf(stderr, "%s\n", line);
}

size_t tkn_cli_width(FILE *stream)
{
    const char *columns = getenv("COLUMNS");
    struct winsize window;
    long width = columns ? strtol(columns, NULL, 10) : 0;
    if (width <= 0 && ioctl(fileno(stream), TIOCGWINSZ, &window) == 0)
        width = window.ws_col;
    return width <= 0 ? PIPE_WIDTH : width < LEAST_WIDTH ? LEAST_WIDTH : (size_t)width;
}

tkn_status tkn_cli_print(tkn_text *text, const char *what, FILE *stream)
{
    tkn_status status = tkn_text_status(text);
    if (status == TKN_OK && !tkn_file_write_all(fileno(stream), tkn_text_get(text), text->length))
        status = TKN_FAIL(TKN_ERROR_INPUT, "cannot write the %s: %s", what, strerror(errno));
    tkn_text_free(text);
    return status;
}
