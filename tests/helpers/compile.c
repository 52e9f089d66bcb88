/* Writes a kernel file's cubin for a card to standard output: compile FILE MAJOR MINOR */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "device/rtc.h"

int main(int argc, char **argv)
{
    if (argc != 4)
        return TKN_ERROR_INPUT;
    tkn_text source = {0}, cubin = {0}, symbol = {0};
    tkn_status status = tkn_file_read(argv[1], 1 << 20, &source);
    const tkn_rtc_job job = {.path = argv[1],
                             .source = source.data,
                             .major = (int)strtol(argv[2], NULL, 10),
                             .minor = (int)strtol(argv[3], NULL, 10)};
    if (status == TKN_OK)
        status = tkn_nvrtc_compile(&job, &cubin, &symbol);
    if (status == TKN_OK)
        status = tkn_file_write("-", cubin.data, cubin.length);
    if (status != TKN_OK)
        fprintf(stderr, "%s\n", tkn_error_message());
    tkn_text_free(&source);
    tkn_text_free(&cubin);
    return (int)status;
}
