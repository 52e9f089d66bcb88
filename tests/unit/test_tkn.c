/* The encoder's files, read back. */
#include "unit.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "trace/formats/tkn/encode.h"
#include "trace/load.h"

static tkn_status read_back(tkn_text *chunks, tkn_trace *trace)
{
    const int descriptor = memfd_create("recording", 0);
    char path[64];
    off_t length = 0;
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    assert_true(tkn_chunks_append(path, &length, chunks));
    const tkn_status status = tkn_trace_load(trace, path);
    close(descriptor);
    return status;
}

/* Times and ids jump both ways, and every name is new. */
static tkn_work_event work_at(uint32_t i, char name[512])
{
    snprintf(name, 512, "%0400u", i);
    const int64_t start_ns = 1 + (int64_t)(i * UINT64_C(0x9E3779B97F4A7C15) >> 8);
    return (tkn_work_event){TKN_ACTIVITY_COPY,
                            name,
                            start_ns,
                            start_ns + i,
                            ~i * 7919,
                            i % 256,
                            ~i,
                            i % 3,
                            i,
                            {.bytes = UINT64_MAX - i, .flags = TKN_SHAPE_BYTES}};
}

static void definitions_stay_bounded_and_events_stay_whole(void **state)
{
    enum { COUNT = 40000 };
    tkn_encoder encoder = {0};
    tkn_text chunks = {0};
    tkn_trace trace = {0};
    char name[512];
    const uint64_t range =
        tkn_encode_open(&encoder, &(tkn_span_event){TKN_IN_RANGES, "outer", NULL, 5});
    for (uint32_t i = 0; i < COUNT; i++) {
        const tkn_work_event work = work_at(i, name);
        tkn_encoder_tidy(&encoder);
        tkn_encode_work(&encoder, &work);
    }
    assert_true(encoder.strings.entries.count < COUNT / 2);
    tkn_encode_close(&encoder, range, 77);
    tkn_encoder_take(&encoder, &chunks);
    assert_ok(read_back(&chunks, &trace));
    assert_int_equal(trace.activities.count, COUNT);
    for (uint32_t i = 0; i < COUNT; i++) {
        const tkn_work_event work = work_at(i, name);
        const tkn_activity_table *read = &trace.activities;
        assert_string_equal(tkn_trace_name(&trace, read->name[i]), name);
        assert_true(read->start_ns[i] == work.start_ns && read->end_ns[i] == work.end_ns);
        assert_true(read->correlation[i] == work.correlation && read->stream[i] == work.stream);
        assert_true(read->device[i] == work.device && read->node[i] == work.node);
        assert_memory_equal(tkn_trace_shape(&trace, read->shape[i]), &work.shape,
                            sizeof work.shape);
    }
    assert_true(trace.ranges.end_ns[0] == 77 && trace.ranges.flags[0] == 0);
    tkn_trace_free(&trace);
    tkn_text_free(&chunks);
    tkn_encoder_free(&encoder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(definitions_stay_bounded_and_events_stay_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
