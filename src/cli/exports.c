#include "cli/exports.h"

#include "base/file.h"

const char *tkn_export_path(const tkn_export *export, const void *settings)
{
    return *(const char *const *)((const char *)settings + export->offset);
}

tkn_status tkn_export_json(const void *document, const char *path)
{
    return tkn_cli_write_json((json_t *)document, path);
}

static void write_one(const tkn_export *export, const void *settings, const void *made,
                      int *outcome)
{
    const tkn_status status = export->write(made, tkn_export_path(export, settings));
    *outcome = status == TKN_OK ? *outcome : tkn_cli_fail(status);
}

int tkn_cli_export(const tkn_export *exports, const void *settings, const void *made,
                   const tkn_export **shown)
{
    int outcome = TKN_EXIT_FINE;
    *shown = NULL;
    for (const tkn_export *export = exports; export->option; export ++) {
        const char *path = tkn_export_path(export, settings);
        if (tkn_file_is_stdout(path))
            *shown = export;
        else if (path)
            write_one(export, settings, made, &outcome);
    }
    /* Last, so that a closed pipe cannot cost the files. */
    if (*shown)
        write_one(*shown, settings, made, &outcome);
    return outcome;
}
