/* Reads a results file through the public library and writes it again: reformat FILE [FORMAT] */
#include <stdio.h>
#include <stdlib.h>

#include "truekern/truekern.h"

int main(int argc, char **argv)
{
    const tkn_format format = argc > 2 ? (tkn_format)strtol(argv[2], NULL, 10) : TKN_FORMAT_JSON;
    tkn_results *results = NULL;
    char *text = NULL;
    tkn_status status = tkn_results_load(argv[1], &results);
    if (status == TKN_OK)
        status = tkn_results_format(results, format, &text);
    if (status == TKN_OK)
        fputs(text, stdout);
    else
        fprintf(stderr, "%s\n", tkn_error_message());
    tkn_string_free(text);
    tkn_results_free(results);
    return (int)status;
}
