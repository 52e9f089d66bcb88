/* Finds how a small kernel and an addition best share a GPU, and opens that placement. */
#include <stdio.h>
#include <truekern/overlap.h>

static tkn_status show_streams(tkn_device *device, const char *name)
{
    tkn_placement *placement;
    const tkn_status status = tkn_placement_open(device, name, 2, &placement);
    for (size_t i = 0; status == TKN_OK && i < 2; i++) {
        /* A cudaStream_t, ready for launches and for cublasSetStream. */
        void *stream = tkn_placement_stream(placement, i);
        printf("stream %zu of %s: %d SMs (0 is all)\n", i + 1, name, tkn_stream_sms(stream));
    }
    tkn_placement_close(placement);
    return status;
}

/* share [PLACEMENT] */
int main(int argc, char **argv)
{
    static const char *const cases[] = {"spin us=200 blocks=2", "add n=1Mi"};
    tkn_device *device = NULL;
    tkn_workload *workloads[2] = {NULL};
    char *found = NULL, *text = NULL;
    tkn_status status = tkn_device_open("cuda", NULL, &device);
    for (size_t i = 0; status == TKN_OK && i < 2; i++)
        status = tkn_workload_open(device, cases[i], i, &workloads[i]);
    if (status == TKN_OK)
        status = tkn_overlap_run(workloads, 2, NULL, &found);
    if (status == TKN_OK && (status = tkn_overlap_format(found, NULL, &text)) == TKN_OK)
        puts(text);
    if (status == TKN_OK)
        status = show_streams(device, argc > 1 ? argv[1] : "priority=1");
    if (status != TKN_OK)
        fprintf(stderr, "share: %s\n", tkn_error_message());
    tkn_string_free(text);
    tkn_string_free(found);
    tkn_workload_close(workloads[0]);
    tkn_workload_close(workloads[1]);
    tkn_device_close(device);
    return status != TKN_OK;
}
