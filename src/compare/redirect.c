#include "compare/redirect.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/embed.h"
#include "base/file.h"

TKN_EMBED(tkn_redirect_source, "compare/redirect.py");

tkn_status tkn_redirect_prepare(tkn_trees *trees, const char *scratch)
{
    char path[PATH_MAX + 32];
    tkn_text_addf(&trees->hook, "%s/python", scratch);
    TKN_TRY(tkn_text_status(&trees->hook));
    snprintf(path, sizeof path, "%s/sitecustomize.py", trees->hook.data);
    mkdir(trees->hook.data, S_IRWXU);
    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    const tkn_status status =
        file >= 0 && tkn_file_write_all(file, tkn_redirect_source, strlen(tkn_redirect_source))
            ? TKN_OK
            : TKN_FAIL(TKN_ERROR_INPUT, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    return status;
}

static bool has(const tkn_text *tree, const char *rest, size_t length)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%.*s", tree->data, (int)length, rest);
    return access(path, F_OK) == 0;
}

/* Whether `at` is in the middle of a path, and not after an option such as -L. */
static bool continues_path(const char *text, const char *at, const char *ends)
{
    for (; at > text && !strchr(ends, at[-1]); at--)
        if (at[-1] == '/' || at[-1] == '.' || at[-1] == '$' || at[-1] == '~')
            return true;
    return false;
}

/* The length of the work tree's path at the start of `at`, by way of any links; else 0. */
static size_t find_work_tree(const tkn_text *work, const char *at, const char *ends)
{
    if (strncmp(at, work->data, work->length) == 0 &&
        (at[work->length] == '/' || strchr(ends, at[work->length])))
        return work->length;
    char start[PATH_MAX], real[PATH_MAX];
    const size_t whole = strcspn(at, ends);
    for (size_t length = 1; length <= whole; length++) {
        if (length < whole && at[length] != '/')
            continue;
        snprintf(start, sizeof start, "%.*s", (int)length, at);
        if (realpath(start, real) && strcmp(real, work->data) == 0)
            return length;
    }
    return 0;
}

/* `ends` are the characters at which a path ends. */
static void add_moved(const tkn_trees *trees, tkn_side side, const char *text, const char *ends,
                      tkn_text *out)
{
    const tkn_text *checkout = &trees->checkouts[side];
    tkn_text_add(out, "");
    for (const char *at = text; *at;) {
        const size_t top = *at == '/' && !continues_path(text, at, ends)
                               ? find_work_tree(&trees->work, at, ends)
                               : 0;
        const size_t rest = top ? strcspn(at + top, ends) : 0;
        const bool moves =
            top && (has(checkout, at + top, rest) || !has(&trees->work, at + top, rest));
        tkn_text_add_bytes(out, moves ? checkout->data : at, moves ? checkout->length : 1);
        at += moves ? top : 1;
    }
}

/* A checkout whose path would need quotes is put in no command. The watch then refuses the run. */
void tkn_redirect_command(const tkn_trees *trees, tkn_side side, const char *command, tkn_text *out)
{
    bool plain = trees->hook.length > 0;
    for (const char *at = tkn_text_get(&trees->checkouts[side]); *at; at++)
        plain &= isalnum((unsigned char)*at) || strchr("/._-+@", *at) || (*at & 0x80);
    if (plain)
        add_moved(trees, side, command, " \t\n:;,=&|<>()'\"`", out);
    else
        tkn_text_add(out, command);
}

/* Others, such as HOME or a CI job's workspace, may be the way to what git ignores. */
static bool is_search_path(const char *entry)
{
    const size_t length = strcspn(entry, "=");
    return (length >= 4 && strncmp(entry + length - 4, "PATH=", 5) == 0) ||
           strncmp(entry, "LD_PRELOAD=", strlen("LD_PRELOAD=")) == 0;
}

void tkn_redirect_environment(const tkn_trees *trees, tkn_side side, tkn_text *out)
{
    if (trees->hook.length == 0)
        return;
    for (char **entry = environ; *entry; entry++) {
        if (is_search_path(*entry)) {
            add_moved(trees, side, *entry, ":=", out);
            tkn_text_add_bytes(out, "", 1);
        }
    }
    const char *python = getenv("PYTHONPATH");
    python = python ? python : "";
    tkn_text_addf(out, "PYTHONPATH=%s%s", trees->hook.data, *python ? ":" : "");
    add_moved(trees, side, python, ":", out);
    tkn_text_addf(
        out, "%cTRUEKERN_CHECKOUT=%s%cTRUEKERN_OTHER_CHECKOUT=%s%cTRUEKERN_WORK_TREE=%s%c", 0,
        trees->checkouts[side].data, 0, trees->checkouts[!side].data, 0, trees->work.data, 0);
}

void tkn_trees_free(tkn_trees *trees)
{
    tkn_text_free(&trees->work);
    tkn_text_free(&trees->hook);
    for (tkn_side side = 0; side < TKN_SIDES; side++)
        tkn_text_free(&trees->checkouts[side]);
}
