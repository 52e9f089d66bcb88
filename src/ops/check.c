#include "ops/check.h"

#include <math.h>

/* Every element is checked for NaN. The reference costs far more, so a large output is compared at
 * only as many evenly spread elements as these limits allow. */
enum { MOST_COMPARED = 1 << 20, FEWEST_COMPARED = 64, MOST_TERMS = 1 << 24, CHUNK_BYTES = 4 << 20 };

typedef struct comparison {
    size_t count, next;
    double worst; /* error over what is allowed */
    bool written; /* some byte of the latest buffer is not poison */
    tkn_error_tally tally;
} comparison;

static size_t places_to_compare(const tkn_workload *workload, const tkn_buffer *buffer)
{
    const double affordable =
        fmax(FEWEST_COMPARED, fmin(MOST_COMPARED, MOST_TERMS / workload->terms));
    return (size_t)fmin(affordable, (double)buffer->count);
}

/* Samples one element in each of `count` equal stretches, and always the first and the last. */
static size_t place_of(const tkn_buffer *buffer, size_t count, size_t which)
{
    if (which == 0 || which == count - 1)
        return which == 0 ? 0 : buffer->count - 1;
    const size_t from = (size_t)((unsigned __int128)buffer->count * which / count);
    const size_t to = (size_t)((unsigned __int128)buffer->count * (which + 1) / count);
    return from + tkn_random(buffer->fill.seed, which) % (to - from);
}

static tkn_status compute_reference(tkn_workload *workload, const tkn_buffer *buffer, size_t count)
{
    for (size_t which = workload->expected.count; which < count; which++) {
        const long double value = workload->op->reference(workload, place_of(buffer, count, which));
        TKN_TRY(TKN_VEC_PUSH(&workload->expected, (double)value));
    }
    return TKN_OK;
}

/* `chunk` holds the elements [first, first + count). Returns false at a wrong one. */
static bool check_chunk(const tkn_workload *workload, const tkn_buffer *buffer, const void *chunk,
                        size_t first, size_t count, comparison *compared, tkn_text *detail)
{
    const tkn_dtype dtype = buffer->fill.dtype;
    const size_t bad = tkn_dtype_find_nonfinite(dtype, chunk, count);
    if (bad < count) {
        tkn_text_addf(detail, "element %zu of %s is %s", first + bad, buffer->name,
                      isinf(tkn_dtype_load(dtype, chunk, bad)) ? "infinite"
                      : buffer->role == TKN_ROLE_OUTPUT        ? "NaN or was never written"
                                                               : "NaN");
        return false;
    }
    const tkn_error_limits limits = tkn_check_limits(dtype, workload->terms);
    for (; compared->next < compared->count; compared->next++) {
        const size_t place = place_of(buffer, compared->count, compared->next);
        if (place >= first + count)
            break;
        const double expected = workload->expected.items[compared->next];
        const double found = tkn_dtype_load(dtype, chunk, place - first);
        const double error = fabs(found - expected),
                     allowed = limits.tolerance * (fabs(expected) + limits.typical);
        if (!(error <= allowed)) {
            tkn_text_addf(detail, "element %zu of %s is %.9g, but the reference gives %.9g ± %.2g",
                          place, buffer->name, found, expected, allowed);
            return false;
        }
        compared->worst = fmax(compared->worst, error > 0 ? error / allowed : 0);
        tkn_tally_add(&compared->tally, place, found, expected, limits.typical);
    }
    return true;
}

static tkn_status check_buffer(tkn_workload *workload, const tkn_buffer *buffer, void *staging,
                               comparison *compared, bool *right, tkn_text *detail)
{
    tkn_device *device = workload->device;
    const size_t element_bytes = tkn_dtype_bytes(buffer->fill.dtype);
    const size_t most = CHUNK_BYTES / element_bytes;
    for (size_t first = 0; *right && first < buffer->count; first += most) {
        const size_t count = buffer->count - first < most ? buffer->count - first : most;
        const void *chunk = (const char *)buffer->data + first * element_bytes;
        if (device->gpu && buffer->memory == TKN_MEMORY_DEVICE) {
            TKN_TRY(device->ops->copy(device, staging, chunk, count * element_bytes));
            TKN_TRY(tkn_device_sync(device));
            chunk = staging;
        }
        for (size_t i = 0; i < count * element_bytes && !compared->written; i++)
            compared->written = ((const unsigned char *)chunk)[i] != TKN_POISON_BYTE;
        *right = check_chunk(workload, buffer, chunk, first, count, compared, detail);
    }
    return TKN_OK;
}

/* Values that grow from call to call are no fault of the kernel's, but may change its speed. */
static tkn_status watch_in_place(tkn_workload *workload, const tkn_buffer *buffer, void *staging,
                                 tkn_text *doubt)
{
    comparison none = {0};
    TKN_AUTO(tkn_text) unused = {0};
    bool finite = true;
    const tkn_status status = check_buffer(workload, buffer, staging, &none, &finite, &unused);
    if (!finite && doubt->length == 0)
        tkn_text_addf(doubt,
                      "overflowed: %s reached infinity or NaN as the calls went on, and the "
                      "samples ran on such data. Choose values that stay in range.",
                      buffer->name);
    return status;
}

static tkn_status check_buffers(tkn_workload *workload, bool called_once, void *staging,
                                tkn_check *check, tkn_text *detail, tkn_text *doubt)
{
    const tkn_buffer *referenced = NULL;
    comparison compared = {0};
    bool right = true, searched = false;
    TKN_EACH (buffer, &workload->buffers) {
        if (buffer->role == TKN_ROLE_INOUT && !called_once)
            TKN_TRY(watch_in_place(workload, buffer, staging, doubt));
        if (buffer->role != TKN_ROLE_OUTPUT && !(buffer->role == TKN_ROLE_INOUT && called_once))
            continue;
        compared.written = false;
        if (workload->op->reference && !referenced) {
            referenced = buffer;
            compared.count = places_to_compare(workload, buffer);
            compared.tally.unit = tkn_check_limits(buffer->fill.dtype, workload->terms).unit;
            TKN_TRY(compute_reference(workload, buffer, compared.count));
        }
        TKN_TRY(check_buffer(workload, buffer, staging, &compared, &right, detail));
        if (right && buffer == referenced)
            right = tkn_tally_passes(&compared.tally, buffer->name, detail);
        searched |= tkn_dtype_is_float(buffer->fill.dtype);
        if (right && !referenced && !compared.written && doubt->length == 0)
            tkn_text_addf(doubt,
                          "unwritten: every byte of %s is still the 0xFF that it was poisoned "
                          "with. Check the grid and the arguments.",
                          buffer->name);
    }

    const bool conclusive =
        referenced && tkn_check_limits(referenced->fill.dtype, workload->terms).conclusive;
    *check = !right ? TKN_CHECK_FAIL : conclusive ? TKN_CHECK_PASS : TKN_CHECK_NONE;
    if (right && referenced && !conclusive)
        tkn_text_add(detail, "the sums are too long to tell rounding from a fault; no NaN in any");
    else if (right && referenced)
        tkn_text_addf(detail,
                      "%zu of %zu elements compared, the worst at %.0f%% of its tolerance%s",
                      compared.count, referenced->count, 100 * compared.worst,
                      searched ? "; no NaN in any" : "");
    else if (right && searched)
        tkn_text_addf(detail, "there is no reference; the outputs hold no NaN%s",
                      called_once ? " after the first call" : "");
    return TKN_OK;
}

tkn_status tkn_workload_check(tkn_workload *workload, bool called_once, tkn_check *check,
                              tkn_text *detail, tkn_text *doubt)
{
    const tkn_workload_opts *callbacks = &workload->callbacks;
    if (callbacks->check) {
        const int code = callbacks->check(callbacks->user, workload->device->stream);
        *check = code == 0 ? TKN_CHECK_PASS : TKN_CHECK_FAIL;
        tkn_workload_add_detail(workload, "check", code, detail);
        return tkn_device_sync(workload->device);
    }
    void *staging;
    TKN_TRY(tkn_host_allocate(CHUNK_BYTES, &staging));
    const tkn_status status = check_buffers(workload, called_once, staging, check, detail, doubt);
    free(staging);
    return status;
}
