#include "compare/tree_watch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

typedef struct path {
    char text[2 * PATH_MAX];
} path;

static path join(const char *folder, const char *name)
{
    path joined;
    snprintf(joined.text, sizeof joined.text, "%.*s/%.*s", PATH_MAX - 1, folder, PATH_MAX - 1,
             name);
    return joined;
}

static bool exists(const char *folder, const char *name)
{
    return access(join(folder, name).text, F_OK) == 0;
}

/* What follows the tree's own path and a slash, or NULL. */
static const char *within(const char *file, const tkn_text *tree)
{
    return strncmp(file, tree->data, tree->length) == 0 && file[tree->length] == '/'
               ? file + tree->length + 1
               : NULL;
}

/* A Python environment holds other people's code, and the hook checks what it has of ours. */
static bool is_environment(const char *folder)
{
    return exists(folder, "pyvenv.cfg") || exists(folder, "conda-meta");
}

static tkn_status list_folders(const char *folder, json_t *folders)
{
    DIR *listing = opendir(folder);
    tkn_status status = TKN_OK;
    for (const struct dirent *entry; status == TKN_OK && listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        struct stat about;
        if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && strcmp(name, ".") != 0 &&
            strcmp(name, "..") != 0 && strcmp(name, ".git") != 0 &&
            fstatat(dirfd(listing), name, &about, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(about.st_mode) &&
            json_array_append_new(folders, json_string_nocheck(join(folder, name).text)) != 0)
            status = TKN_NO_MEMORY();
    }
    if (listing)
        closedir(listing);
    return status;
}

static tkn_status refuse_to_watch(void)
{
    return TKN_FAIL(TKN_ERROR_INPUT,
                    "cannot check that each side runs its own revision, since inotify failed: %s; "
                    "sysctl fs.inotify has its limits",
                    strerror(errno));
}

/* All folders are listed before any is watched, since listing one opens it. */
static tkn_status add_watches(tkn_tree_watch *self, json_t *folders)
{
    const tkn_text *work = &self->trees->work;
    const char *folder;
    for (size_t i = 0; (folder = json_string_value(json_array_get(folders, i))); i++)
        if (!within(folder, work) || !is_environment(folder))
            TKN_TRY(list_folders(folder, folders));
    for (size_t i = 0; (folder = json_string_value(json_array_get(folders, i))); i++) {
        char key[16];
        const int watch = inotify_add_watch(self->events, folder, IN_OPEN);
        if (watch < 0 && (errno == ENOSPC || errno == ENOMEM))
            return refuse_to_watch();
        snprintf(key, sizeof key, "%d", watch);
        if (json_object_set(self->folders, key, json_array_get(folders, i)) != 0)
            return TKN_NO_MEMORY();
    }
    return TKN_OK;
}

tkn_status tkn_tree_watch_start(tkn_tree_watch *self, const tkn_trees *trees)
{
    *self = (tkn_tree_watch){trees, inotify_init1(IN_NONBLOCK | IN_CLOEXEC), json_object()};
    if (self->events < 0)
        return refuse_to_watch();
    /* The hook looks for this. */
    mkdir(join(trees->hook.data, "checking").text, S_IRWXU);
    json_auto_t *folders = json_pack("[ooo]", json_string_nocheck(trees->checkouts[TKN_BASE].data),
                                     json_string_nocheck(trees->checkouts[TKN_NEW].data),
                                     json_string_nocheck(trees->work.data));
    return folders ? add_watches(self, folders) : TKN_NO_MEMORY();
}

/* Python opens a module's bytecode in its place. */
static path source_of(const char *folder, const char *name)
{
    const char *last = strrchr(folder, '/');
    if (strcmp(last, "/__pycache__") != 0)
        return join(folder, name);
    path source;
    snprintf(source.text, sizeof source.text, "%.*s/%.*s.py", (int)(last - folder), folder,
             (int)strcspn(name, "."), name);
    return source;
}

/* The files that were opened are its keys. */
static json_t *read_opened(const tkn_tree_watch *self, bool *overflowed)
{
    _Alignas(struct inotify_event) char buffer[1 << 14];
    json_t *opened = json_object();
    for (ssize_t got; (got = read(self->events, buffer, sizeof buffer)) > 0;) {
        for (const char *at = buffer; at < buffer + got;) {
            const struct inotify_event *event = (const void *)at;
            char key[16];
            snprintf(key, sizeof key, "%d", event->wd);
            *overflowed |= (event->mask & IN_Q_OVERFLOW) != 0;
            if (event->len > 0 && !(event->mask & IN_ISDIR))
                json_object_set_new_nocheck(
                    opened, source_of(tkn_json_get_text(self->folders, key), event->name).text,
                    json_null());
            at += sizeof *event + event->len;
        }
    }
    return opened;
}

static bool have_same_bytes(const char *a, const char *b)
{
    FILE *files[] = {fopen(a, "re"), fopen(b, "re")};
    bool same = files[0] && files[1];
    char blocks[2][BUFSIZ];
    for (size_t got = 1; same && got > 0;) {
        got = fread(blocks[0], 1, BUFSIZ, files[0]);
        same = fread(blocks[1], 1, BUFSIZ, files[1]) == got && !memcmp(blocks[0], blocks[1], got);
    }
    for (size_t i = 0; i < TKN_COUNT(files); i++)
        if (files[i])
            fclose(files[i]);
    return same;
}

static bool is_code(const char *file)
{
    const char *suffix = strrchr(file, '.');
    if (suffix && strcmp(suffix, ".py") == 0)
        return true;
    char head[4] = "";
    const int descriptor = open(file, O_RDONLY | O_CLOEXEC);
    const bool whole = descriptor >= 0 && read(descriptor, head, sizeof head) == sizeof head;
    if (descriptor >= 0)
        close(descriptor);
    return whole && memcmp(head, "\177ELF", sizeof head) == 0;
}

static bool is_regular(const char *file)
{
    struct stat about;
    return stat(file, &about) == 0 && S_ISREG(about.st_mode);
}

/* Whether a file at `place` in another tree is no part of this side. What neither checkout has is
 * ignored by git, and is taken for data unless it is Python or machine code. */
static bool is_foreign(const tkn_trees *trees, tkn_side side, const char *file, const char *place)
{
    const path own = join(trees->checkouts[side].data, place);
    if (!is_regular(file) || tkn_file_same(file, own.text))
        return false;
    if (is_regular(own.text))
        return !have_same_bytes(file, own.text);
    return exists(trees->checkouts[!side].data, place) || is_code(file);
}

/* A profiled run loads our recorder, which may have been built in the work tree. */
static bool is_ours(const char *file)
{
    const char *name = strrchr(file, '/') + 1;
    return strncmp(name, "libtruekern_record", strlen("libtruekern_record")) == 0;
}

static tkn_status check_opened(const tkn_trees *trees, tkn_side side, json_t *opened,
                               bool overflowed)
{
    bool uses_own = overflowed;
    const char *file;
    json_t *unused;
    json_object_foreach (opened, file, unused) {
        const char *other = within(file, &trees->checkouts[!side]);
        const char *place = other ? other : within(file, &trees->work);
        if (within(file, &trees->checkouts[side]))
            uses_own = true;
        else if (place && !is_ours(file) && is_foreign(trees, side, file, place))
            return TKN_FAIL(TKN_ERROR_INPUT,
                            "uses %s of %s, so it would not time its own revision. Name it by a "
                            "relative path, and let --build make it within the checkout, or link "
                            "to it there if both sides are meant to share it",
                            place, other ? "the other side's checkout" : "your work tree");
    }
    return uses_own ? TKN_OK
                    : TKN_FAIL(TKN_ERROR_INPUT,
                               "opens no file of its checkout, so it would not time its revision. "
                               "Run the program that is in the checkout, not an installed one");
}

tkn_status tkn_tree_watch_check(const tkn_tree_watch *self, tkn_side side)
{
    TKN_AUTO(tkn_text) copy = {0};
    bool overflowed = false;
    json_auto_t *opened = read_opened(self, &overflowed);
    return !opened ? TKN_NO_MEMORY()
           : tkn_file_read(join(self->trees->hook.data, "copy").text, PATH_MAX, &copy) == TKN_OK
               ? TKN_FAIL(TKN_ERROR_INPUT,
                          "imports %s, an installed copy of another revision. Install the package "
                          "with pip install -e, or let --build make an environment in the checkout",
                          tkn_text_get(&copy))
               : check_opened(self->trees, side, opened, overflowed);
}

void tkn_tree_watch_stop(tkn_tree_watch *self)
{
    rmdir(join(self->trees->hook.data, "checking").text);
    if (self->events >= 0)
        close(self->events);
    json_decref(self->folders);
}
