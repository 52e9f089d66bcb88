#include "tune/store.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tune/folder_lock.h"

/* "tknT", and the version of the format. */
enum { APPLICATION_ID = 0x746B6E54, FORMAT = 1, PATIENCE_MS = 30000 };

static const char *const key_columns[] = {"problem",  "alignment", "device",
                                          "sm_count", "options",   "versions"};

/* The journal is SQLite's usual one, which leaves a single file to ship. */
static const char schema[] =
    "CREATE TABLE choices (problem TEXT NOT NULL, alignment INTEGER NOT NULL, "
    "device TEXT NOT NULL, sm_count INTEGER NOT NULL, options TEXT NOT NULL, "
    "versions TEXT NOT NULL, result TEXT NOT NULL, "
    "PRIMARY KEY (problem, alignment, device, sm_count, options, versions));"
    "PRAGMA application_id = 0x746B6E54; PRAGMA user_version = 1";

typedef struct connection {
    const tkn_store *store;
    tkn_folder_lock lock; /* shared, so that the file is not renamed meanwhile */
    sqlite3 *db;
    sqlite3_stmt *query;
    struct stat file; /* as it was before it was opened */
    bool empty, damaged;
} connection;

static bool is_named_as_database(const char *path)
{
    const char *ending = strrchr(path, '.');
    return ending && (strcmp(ending, ".db") == 0 || strncmp(ending, ".sqlite", 7) == 0);
}

static tkn_status fail(connection *self)
{
    const int code = sqlite3_errcode(self->db);
    /* A mistyped `--store train.py` must not get the script renamed as a damaged store. */
    if (code == SQLITE_NOTADB && !is_named_as_database(self->store->path))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is not a store; name another file, or remove it",
                        self->store->path);
    /* Our statements are valid for our format, so an SQL error also means damage. */
    self->damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    return TKN_FAIL(TKN_ERROR_INPUT, "the store %s %s: %s", self->store->path,
                    self->damaged ? "is damaged" : "cannot be used", sqlite3_errmsg(self->db));
}

static tkn_status execute(connection *self, const char *sql)
{
    return sqlite3_exec(self->db, sql, NULL, NULL, NULL) == SQLITE_OK ? TKN_OK : fail(self);
}

/* Binds the key's columns and then the whole JSON, for as many parameters as `sql` has. */
static tkn_status prepare(connection *self, const char *sql, const json_t *key)
{
    sqlite3_finalize(self->query);
    if (sqlite3_prepare_v2(self->db, sql, -1, &self->query, NULL) != SQLITE_OK)
        return fail(self);
    for (int i = 0; i < sqlite3_bind_parameter_count(self->query); i++) {
        const bool whole = i == TKN_COUNT(key_columns);
        const json_t *value = whole ? key : json_object_get(key, key_columns[i]);
        const size_t flags = JSON_COMPACT | (whole ? 0 : JSON_SORT_KEYS);
        const int code =
            json_is_integer(value)
                ? sqlite3_bind_int64(self->query, i + 1, json_integer_value(value))
            : json_is_string(value)
                ? sqlite3_bind_text(self->query, i + 1, json_string_value(value), -1, SQLITE_STATIC)
                : sqlite3_bind_text(self->query, i + 1, json_dumps(value, flags), -1, free);
        if (code != SQLITE_OK)
            return fail(self);
    }
    return TKN_OK;
}

static tkn_status step(connection *self, bool *has_row)
{
    const int code = sqlite3_step(self->query);
    *has_row = code == SQLITE_ROW;
    return *has_row || code == SQLITE_DONE ? TKN_OK : fail(self);
}

static tkn_status identify(connection *self)
{
    bool has_row;
    TKN_TRY(prepare(self,
                    "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
                    "FROM pragma_application_id, pragma_user_version",
                    NULL));
    TKN_TRY(step(self, &has_row));
    const int id = sqlite3_column_int(self->query, 0), format = sqlite3_column_int(self->query, 1);
    self->empty = id == 0 && sqlite3_column_int(self->query, 2) == 0;
    sqlite3_reset(self->query);
    if (!self->empty && id != APPLICATION_ID)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s is another program's database, not a store",
                        self->store->path);
    if (!self->empty && format != FORMAT)
        return TKN_FAIL(TKN_ERROR_INPUT, "the store %s has format %d, and truekern %s reads %d",
                        self->store->path, format, TKN_VERSION, FORMAT);
    return TKN_OK;
}

static void make_folders(const char *path)
{
    char folder[PATH_MAX];
    for (const char *end = path; (end = strchr(end + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(end - path), path);
        mkdir(folder, 0777);
    }
}

/* Even a reader opens for writing if it may, to roll back the work of a writer that was killed. */
static tkn_status begin(connection *self, bool writes)
{
    const tkn_store *store = self->store;
    self->lock = tkn_folder_lock_take(store->path, false);
    self->empty = stat(store->path, &self->file) != 0;
    if (self->empty && !writes)
        return TKN_OK;
    if (!self->empty && !S_ISREG(self->file.st_mode))
        return TKN_FAIL(TKN_ERROR_INPUT, "the store %s is not a file", store->path);
    if (self->empty && store->is_default)
        make_folders(store->path);
    const int flags = store->read_only ? SQLITE_OPEN_READONLY
                                       : SQLITE_OPEN_READWRITE | (writes ? SQLITE_OPEN_CREATE : 0);
    if (sqlite3_open_v2(store->path, &self->db, flags, NULL) != SQLITE_OK)
        return fail(self);
    sqlite3_busy_timeout(self->db, PATIENCE_MS);
    sqlite3_db_config(self->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(self->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    TKN_TRY(execute(self, writes ? "BEGIN IMMEDIATE" : "BEGIN"));
    return identify(self);
}

/* Renames a damaged store. Nobody may have it open, since SQLite finds a journal by name and would
 * apply the new store's to the old. The lock also stops a second process from renaming the new
 * one. */
static void set_aside(const connection *self)
{
    const char *path = self->store->path;
    char aside[PATH_MAX + 32];
    tkn_folder_lock lock = tkn_folder_lock_take(path, true);
    int number = 0;
    do
        snprintf(aside, sizeof aside, "%s.damaged-%d", path, ++number);
    while (access(aside, F_OK) == 0);
    struct stat now;
    if (stat(path, &now) != 0 || now.st_ino != self->file.st_ino)
        tkn_error_set("%s; another process has set it aside", tkn_error_message());
    else if (lock.refused)
        tkn_error_set("%s; it cannot be set aside: its folder is locked", tkn_error_message());
    else if (rename(path, aside) == 0)
        tkn_error_set("%s; it is now %s, and a new store is started", tkn_error_message(), aside);
    else
        tkn_error_set("%s; it cannot be set aside: %s", tkn_error_message(), strerror(errno));
    tkn_folder_lock_release(&lock);
}

static void end(connection *self)
{
    sqlite3_finalize(self->query);
    sqlite3_close(self->db);
    tkn_folder_lock_release(&self->lock);
}

static void report(const connection *self)
{
    if (self->damaged && !self->store->read_only)
        set_aside(self);
    self->store->warn(self->store->user,
                      self->damaged ? TKN_WARN_STORE_DAMAGED : TKN_WARN_STORE_UNUSABLE,
                      tkn_error_message());
}

static void add_default_name(tkn_text *path)
{
    const char *cache = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    if (cache && *cache == '/')
        tkn_text_addf(path, "%s/truekern/tune.db", cache);
    else if (home && *home == '/')
        tkn_text_addf(path, "%s/.cache/truekern/tune.db", home);
}

tkn_status tkn_store_locate(tkn_store *store, const char *name)
{
    char here[PATH_MAX];
    tkn_text path = {0};
    if (name && !*name)
        return TKN_FAIL(TKN_ERROR_INPUT, "the store's name is empty; \"none\" means no store");
    name = name ? name : secure_getenv("TRUEKERN_STORE");
    store->is_default = !name || !*name;
    /* Absolute, since the folder may change, and SQLite gives some other names a meaning. */
    if (store->is_default)
        add_default_name(&path);
    else if (strcmp(name, "none") == 0)
        return TKN_OK;
    else if (realpath(name, here))
        tkn_text_add(&path, here);
    else if (*name != '/' && getcwd(here, sizeof here))
        tkn_text_addf(&path, "%s/%s", here, name);
    else
        tkn_text_addf(&path, "%s%s", *name == '/' ? "" : "./", name);
    store->path = path.data;
    return tkn_text_status(&path);
}

static tkn_status check_present(const tkn_store *store, const char *path, int access_wanted)
{
    if (access(path, access_wanted) == 0)
        return TKN_OK;
    return TKN_FAIL(TKN_ERROR_INPUT, "cannot %s the store %s: %s",
                    access_wanted == R_OK ? "read" : "make", store->path, strerror(errno));
}

static tkn_status examine(connection *self)
{
    bool has_row;
    TKN_TRY(begin(self, false));
    if (self->empty)
        return TKN_OK;
    TKN_TRY(prepare(self, "PRAGMA integrity_check(1)", NULL));
    TKN_TRY(step(self, &has_row));
    const char *verdict = (const char *)sqlite3_column_text(self->query, 0);
    self->damaged = !verdict || strcmp(verdict, "ok") != 0;
    return self->damaged ? TKN_FAIL(TKN_ERROR_INPUT,
                                    "the store %s is damaged: it fails SQLite's "
                                    "integrity check",
                                    self->store->path)
                         : TKN_OK;
}

tkn_status tkn_store_check(const tkn_store *store)
{
    char folder[PATH_MAX];
    if (!store->path)
        return TKN_OK;
    snprintf(folder, sizeof folder, "%s", store->path);
    if (store->read_only)
        TKN_TRY(check_present(store, store->path, R_OK));
    else if (!store->is_default && access(store->path, F_OK) != 0)
        TKN_TRY(check_present(store, dirname(folder), W_OK));
    connection self = {store};
    const tkn_status status = examine(&self);
    end(&self);
    if (self.damaged)
        report(&self);
    return self.damaged ? TKN_OK : status;
}

/* Returns NULL, with a warning, for a damaged row. */
static json_t *read_row(const connection *self)
{
    const char *text = (const char *)sqlite3_column_text(self->query, 0);
    json_t *result = text ? json_loads(text, 0, NULL) : NULL;
    if (tkn_json_get_string(result, "winner") && tkn_json_get_string(result, "problem")) {
        json_object_set_new(result, "from_store", json_true());
        json_object_set_new(result, "trials", json_integer(0));
        return result;
    }
    json_decref(result);
    tkn_error_set("the store %s has a damaged entry, which is ignored", self->store->path);
    self->store->warn(self->store->user, TKN_WARN_STORE_DAMAGED, tkn_error_message());
    return NULL;
}

static tkn_status find(connection *self, const json_t *key, json_t **result)
{
    bool has_row;
    TKN_TRY(begin(self, false));
    if (self->empty)
        return TKN_OK;
    TKN_TRY(prepare(self,
                    "SELECT result FROM choices WHERE problem = ? AND alignment = ? AND device = ? "
                    "AND sm_count = ? AND options = ? AND versions = ?",
                    key));
    TKN_TRY(step(self, &has_row));
    *result = has_row ? read_row(self) : NULL;
    return TKN_OK;
}

json_t *tkn_store_find(const tkn_store *store, const json_t *key)
{
    connection self = {store};
    json_t *result = NULL;
    const tkn_status status = store->path ? find(&self, key, &result) : TKN_OK;
    end(&self);
    if (status != TKN_OK)
        report(&self);
    return result;
}

static tkn_status put(connection *self, const json_t *result)
{
    bool has_row;
    TKN_TRY(begin(self, true));
    if (self->empty)
        TKN_TRY(execute(self, schema));
    TKN_TRY(prepare(self, "INSERT OR REPLACE INTO choices VALUES (?, ?, ?, ?, ?, ?, ?)", result));
    TKN_TRY(step(self, &has_row));
    return execute(self, "COMMIT");
}

bool tkn_store_put(const tkn_store *store, const json_t *result)
{
    if (!store->path || store->read_only)
        return true;
    /* The second try is in a new file. */
    for (int try = 0; try < 2; try++) {
        connection self = {store};
        const tkn_status status = put(&self, result);
        end(&self);
        if (status != TKN_OK)
            report(&self);
        if (!self.damaged)
            return status == TKN_OK;
    }
    return false;
}

static tkn_status list(connection *self, json_t *results)
{
    TKN_TRY(examine(self));
    if (self->empty)
        return TKN_OK;
    TKN_TRY(prepare(self, "SELECT result FROM choices ORDER BY device, rowid", NULL));
    for (bool has_row;;) {
        TKN_TRY(step(self, &has_row));
        if (!has_row)
            return TKN_OK;
        json_array_append_new(results, read_row(self));
    }
}

tkn_status tkn_store_list(const tkn_store *store, json_t *results)
{
    if (!store->path)
        return TKN_FAIL(TKN_ERROR_INPUT, "there is no store to list");
    if (!store->is_default)
        TKN_TRY(check_present(store, store->path, R_OK));
    connection self = {store};
    const tkn_status status = list(&self, results);
    end(&self);
    return status;
}
