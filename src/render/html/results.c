/* The page of benchmark results. */
#include "base/embed.h"
#include "render/html.h"
#include "render/html/page.h"
#include "render/render.h"
#include "results/formats.h"

TKN_EMBED(tkn_html_plots, "render/html/assets/plots.js");
TKN_EMBED(tkn_html_results, "render/html/assets/results.js");

/* The text that the terminal would show for the result's device, and below its table. */
static json_t *describe(const tkn_results *results, const tkn_result *result)
{
    tkn_text device = {0}, details = {0};
    if (result->device)
        tkn_render_device(results->environment, json_string_value(result->device), &device);
    tkn_render_details(result, TKN_STYLE_TEXT, &details);
    return json_pack("{so so}", "on", tkn_page_string(&device), "details",
                     tkn_page_string(&details));
}

void tkn_render_results_html(const tkn_results *results, tkn_text *out)
{
    static const char *const scripts[] = {tkn_html_plots, tkn_html_results, NULL};
    json_t *document = tkn_results_to_json(results), *row;
    size_t i;
    json_array_foreach (json_object_get(document, "results"), i, row)
        out->failed |= json_object_update_new(row, describe(results, results->list.items[i])) != 0;
    out->failed |= json_object_set_new(document, "version", json_string(TKN_VERSION)) != 0;
    tkn_page_add(out, scripts, document, NULL);
}
