/* Times a callback. On a GPU it would launch kernels on `stream`; to run anywhere, this one sorts
 * on the CPU. */
#include <stdio.h>
#include <stdlib.h>

#include <truekern/truekern.h>

enum { COUNT = 10000 };

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static int shuffle_and_sort(void *user, void *stream)
{
    int *values = user;
    for (int i = 0; i < COUNT; i++)
        values[i] = i * 7919 % COUNT;
    qsort(values, COUNT, sizeof *values, ascending);
    return 0;
}

static int check_sorted(void *user, void *stream)
{
    const int *values = user;
    for (int i = 0; i < COUNT; i++)
        if (values[i] != i)
            return 1;
    return 0;
}

int main(void)
{
    static int values[COUNT];
    const tkn_workload_opts work = {.size = sizeof work,
                                    .name = "sort",
                                    .call = shuffle_and_sort,
                                    .check = check_sorted,
                                    .user = values,
                                    .held_bytes = sizeof values};
    tkn_device *device = NULL;
    tkn_workload *workload = NULL;
    tkn_results *results = NULL;
    char *table = NULL;
    const int failed = tkn_device_open("cpu", NULL, &device) ||
                       tkn_workload_create(device, &work, &workload) ||
                       tkn_results_create(&results) || tkn_bench_run(workload, NULL, results) ||
                       tkn_results_format(results, TKN_FORMAT_TEXT, &table);
    if (failed)
        fprintf(stderr, "%s\n", tkn_error_message());
    else
        fputs(table, stdout);
    tkn_string_free(table);
    tkn_results_free(results);
    tkn_workload_close(workload);
    tkn_device_close(device);
    return failed;
}
