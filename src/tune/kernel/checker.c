#include "tune/kernel/checker.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "ops/check.h"

/* The bytes that a buffer takes in a saved output, rounded up so that any type is aligned. */
static size_t saved_bytes(const tkn_buffer *buffer)
{
    const size_t bytes = buffer->role == TKN_ROLE_INPUT ? 0 : tkn_buffer_bytes(buffer);
    return (bytes + sizeof(double) - 1) / sizeof(double) * sizeof(double);
}

/* There is space for one output more than is kept: the one that is being compared. */
tkn_status tkn_shared_outputs_create(const tkn_workload *model, size_t items,
                                     tkn_shared_outputs **made)
{
    size_t output_bytes = 0, free_bytes, total_bytes;
    TKN_EACH (buffer, &model->buffers)
        output_bytes += saved_bytes(buffer);
    if (output_bytes == 0)
        return TKN_FAIL(TKN_ERROR_INPUT, "the variants have no output to check: mark what the "
                                         "kernel writes with :out or :inout");
    tkn_host_memory_info(&free_bytes, &total_bytes);
    const size_t head_bytes = sizeof(tkn_shared_outputs) + items * sizeof(double);
    const size_t bytes = head_bytes + (TKN_MOST_OUTPUTS + 1) * output_bytes;
    tkn_shared_outputs *outputs = output_bytes > free_bytes / 2
                                      ? MAP_FAILED
                                      : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                             MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (outputs == MAP_FAILED)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "the host has too little memory to compare outputs of this size");
    *outputs = (tkn_shared_outputs){output_bytes, 0, bytes, (char *)outputs + head_bytes};
    for (size_t i = 0; i < items; i++)
        outputs->matched[i] = TKN_NO_OUTPUT;
    *made = outputs;
    return TKN_OK;
}

void tkn_shared_outputs_free(tkn_shared_outputs *outputs)
{
    if (outputs)
        munmap(outputs, outputs->mapped_bytes);
}

static void compare_buffer(const tkn_checker *self, const tkn_buffer *buffer, const void *found,
                           const void *expected, tkn_text *fault)
{
    const tkn_dtype dtype = buffer->fill.dtype;
    const size_t bytes = tkn_dtype_bytes(dtype);
    const tkn_error_limits limits = tkn_check_limits(dtype, 1);
    const double tolerance =
        self->tolerance && limits.tolerance ? self->tolerance : limits.tolerance;
    if (memcmp(found, expected, tkn_buffer_bytes(buffer)) == 0)
        return;
    double typical = 0;
    for (size_t i = 0; i < buffer->count; i++)
        typical += fabs(tkn_dtype_load(dtype, expected, i)) / (double)buffer->count;
    /* A tolerance that the user gave is the only limit. */
    tkn_error_tally tally = {.unit = self->tolerance ? 0 : limits.unit};
    for (size_t i = 0; i < buffer->count && !fault->length; i++) {
        const double got = tkn_dtype_load(dtype, found, i),
                     want = tkn_dtype_load(dtype, expected, i);
        const double allowed = tolerance * (fabs(want) + typical);
        if (tolerance ? !(fabs(got - want) <= allowed)
                      : memcmp((const char *)found + i * bytes, (const char *)expected + i * bytes,
                               bytes) != 0)
            tkn_text_addf(fault, "element %zu of %s is %.9g, but the reference gives %.9g ± %.2g",
                          i, buffer->name, got, want, allowed);
        if (tally.unit)
            tkn_tally_add(&tally, i, got, want, typical);
    }
    if (!fault->length)
        tkn_tally_passes(&tally, buffer->name, fault);
}

static tkn_status fetch_outputs(const tkn_workload *workload, char *to)
{
    tkn_device *device = workload->device;
    TKN_EACH (buffer, &workload->buffers) {
        if (saved_bytes(buffer))
            TKN_TRY(device->ops->copy(device, to, buffer->data, tkn_buffer_bytes(buffer)));
        to += saved_bytes(buffer);
    }
    return tkn_device_sync(device);
}

static void compare_outputs(const tkn_checker *self, const char *found, const char *expected,
                            tkn_text *fault)
{
    size_t at = 0;
    TKN_EACH (buffer, &self->workload->buffers) {
        if (saved_bytes(buffer) && !fault->length)
            compare_buffer(self, buffer, found + at, expected + at, fault);
        at += saved_bytes(buffer);
    }
}

/* Without a reference, a new output is not yet a fault. The parent process holds the vote. */
static tkn_status match_output(const tkn_checker *self, tkn_text *fault)
{
    tkn_shared_outputs *outputs = self->outputs;
    char *found = outputs->data + outputs->output_count * outputs->output_bytes;
    TKN_TRY(fetch_outputs(self->workload, found));
    size_t answer = 0;
    for (; answer < outputs->output_count; answer++) {
        compare_outputs(self, found, outputs->data + answer * outputs->output_bytes, fault);
        if (!fault->length)
            break;
        if (self->referenced)
            return TKN_OK;
        tkn_text_clear(fault);
    }
    outputs->matched[self->item] = (int)answer;
    outputs->output_count += answer == outputs->output_count && answer < TKN_MOST_OUTPUTS;
    return TKN_OK;
}

/* The outputs are judged after the first call alone, since later ones may rightly add to them. */
static tkn_status find_fault(tkn_checker *self, tkn_text *fault)
{
    tkn_workload *workload = self->workload;
    TKN_TRY(tkn_guard_zones_check(&self->guards, &self->kernels, workload, fault));
    if (fault->length)
        return TKN_OK;
    const tkn_workload_opts callbacks = workload->callbacks;
    TKN_AUTO(tkn_text) doubt = {0};
    tkn_check written;
    workload->callbacks.check = NULL;
    const tkn_status status =
        tkn_workload_check(workload, !self->compared, &written, fault, &doubt);
    workload->callbacks = callbacks;
    if (status != TKN_OK || written == TKN_CHECK_FAIL)
        return status;
    tkn_text_clear(fault);
    const bool first = !self->compared;
    self->compared = true;
    return first ? match_output(self, fault) : TKN_OK;
}

static int check(void *user, void *stream)
{
    tkn_checker *self = user;
    TKN_AUTO(tkn_text) fault = {0};
    const bool failed = find_fault(self, &fault) != TKN_OK, wrong = failed || fault.length;
    snprintf(self->detail, sizeof self->detail, "%s",
             failed ? tkn_error_message() : tkn_text_get(&fault));
    return wrong;
}

/* Runs only before the first call, since arming again would hide what a timed call wrote. */
static int lay_guards(void *user, void *stream)
{
    tkn_checker *self = user;
    if (!self->kernels.device &&
        tkn_tune_kernels_open(&self->kernels, self->workload->device) != TKN_OK)
        return 1;
    return self->guards.ranges.count == 0 &&
           tkn_guard_zones_arm(&self->guards, &self->kernels, self->workload) != TKN_OK;
}

void tkn_checker_attach(tkn_checker *checker, size_t item, tkn_workload *workload)
{
    checker->workload = workload;
    checker->item = item;
    checker->compared = false;
    tkn_guard_zones_free(&checker->guards);
    workload->guard_bytes = TKN_GUARD_BYTES;
    workload->callbacks = (tkn_workload_opts){
        .user = checker, .poison = lay_guards, .check = check, .detail = checker->detail};
}
