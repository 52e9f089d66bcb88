#include "render/html/page.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/embed.h"

TKN_EMBED(tkn_html_head, "render/html/assets/head.html");
TKN_EMBED(tkn_html_style, "render/html/assets/page.css");
TKN_EMBED(tkn_html_common, "render/html/assets/common.js");
TKN_EMBED(tkn_html_table, "render/html/assets/table.js");
TKN_EMBED(tkn_html_chart, "render/html/assets/chart.js");

/* Higher levels take several times as long over columns, and gain a few percent. */
enum { DEFLATE_LEVEL = 3 };

void tkn_column_add(tkn_text *column, uint64_t number)
{
    uint8_t bytes[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[length++] = (uint8_t)(number | 0x80);
    bytes[length++] = (uint8_t)number;
    tkn_text_add_bytes(column, (const char *)bytes, length);
}

void tkn_column_add_signed(tkn_text *column, int64_t number)
{
    tkn_column_add(column, number < 0 ? ~(uint64_t)number << 1 | 1 : (uint64_t)number << 1);
}

json_t *tkn_page_string(tkn_text *text)
{
    json_t *string = text->failed ? NULL : tkn_json_string(tkn_text_get(text));
    tkn_text_free(text);
    return string;
}

static void add_base64(tkn_text *out, const uint8_t *bytes, size_t length)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < length; at += 3) {
        const size_t left = length - at;
        const uint32_t bits = (uint32_t)bytes[at] << 16 | (left > 1 ? bytes[at + 1] << 8 : 0) |
                              (left > 2 ? bytes[at + 2] : 0);
        char group[4] = "====";
        for (size_t i = 0; i < sizeof group && i <= left; i++)
            group[i] = digits[bits >> (18 - 6 * i) & 63];
        tkn_text_add_bytes(out, group, sizeof group);
    }
}

static void add_block(tkn_text *out, const char *id, const tkn_text *content)
{
    uLongf length = compressBound(content->length);
    uint8_t *packed = content->failed ? NULL : malloc(length);
    tkn_text_addf(out, "<script type=\"application/octet-stream\" id=\"%s\">", id);
    if (packed && compress2(packed, &length, (const uint8_t *)tkn_text_get(content),
                            content->length, DEFLATE_LEVEL) == Z_OK)
        add_base64(out, packed, length);
    else
        out->failed = true;
    tkn_text_add(out, "</script>\n");
    free(packed);
}

void tkn_page_add(tkn_text *out, const char *const *scripts, json_t *document,
                  const tkn_text *columns)
{
    tkn_text_addf(out, "%s<style>\n%s</style>\n<script>\n%s\n%s\n%s", tkn_html_head, tkn_html_style,
                  tkn_html_common, tkn_html_table, tkn_html_chart);
    for (; *scripts; scripts++)
        tkn_text_addf(out, "\n%s", *scripts);
    tkn_text_add(out,
                 "</script>\n</head>\n<body>\n<main><p class=\"status\">This page draws itself "
                 "with JavaScript.</p></main>\n");
    TKN_AUTO(tkn_text) line = {0};
    tkn_json_add_line(&line, document);
    add_block(out, "packed-document", &line);
    if (columns)
        add_block(out, "packed-columns", columns);
    tkn_text_add(out, "</body>\n</html>\n");
}
