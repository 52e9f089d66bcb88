#include "overlap/placement.h"

#include <stdio.h>
#include <string.h>

#include "base/units.h"

static tkn_status parse_sms(char *list, tkn_placement_spec *spec)
{
    size_t count = 0;
    for (char *part; (part = strsep(&list, "+")); count++) {
        int64_t sms = 0;
        if (strcmp(part, "all") != 0 &&
            (tkn_parse_integer(part, &sms) != TKN_OK || sms < 1 || sms > UINT16_MAX))
            return TKN_FAIL(TKN_ERROR_INPUT, "'%s' is neither a number of SMs nor all", part);
        if (count < spec->count)
            spec->sms[count] = (int)sms;
    }
    if (count != spec->count)
        return TKN_FAIL(TKN_ERROR_INPUT, "sms= needs a part for each of the %zu workloads, not %zu",
                        spec->count, count);
    return TKN_OK;
}

static tkn_status parse_word(char *value, tkn_placement_spec *spec)
{
    enum { STREAMS, SERIAL, REVERSED, GRAPH, PRIORITY, SMS };
    static const char *const words[] = {"streams",  "serial", "reversed", "graph",
                                        "priority", "sms",    NULL};
    const char *key = strsep(&value, "=");
    int word;
    int64_t prioritized;
    TKN_TRY(tkn_string_choose(key, words, "word", &word));
    if (!value != (word < PRIORITY))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s %s value", key, value ? "takes no" : "needs a");
    if (word == PRIORITY ? spec->prioritized : word == SMS && tkn_has_partitions(spec))
        return TKN_FAIL(TKN_ERROR_INPUT, "%s= is given twice", key);
    spec->serial |= word == SERIAL;
    spec->reversed |= word == REVERSED;
    spec->graph |= word == GRAPH;
    if (word != PRIORITY)
        return word == SMS ? parse_sms(value, spec) : TKN_OK;
    if (tkn_parse_integer(value, &prioritized) != TKN_OK || prioritized < 1 ||
        prioritized > (int64_t)spec->count)
        return TKN_FAIL(TKN_ERROR_INPUT, "priority= takes a workload's number, from 1 to %zu",
                        spec->count);
    spec->prioritized = (size_t)prioritized;
    return TKN_OK;
}

tkn_status tkn_placement_spec_parse(const char *name, size_t count, tkn_placement_spec *spec)
{
    if (count < 1 || count > TKN_MOST_WORKLOADS)
        return TKN_FAIL(TKN_ERROR_INPUT, "a placement has 1 to %d workloads, not %zu",
                        TKN_MOST_WORKLOADS, count);
    *spec = (tkn_placement_spec){count};
    char *copy = strdup(name), *rest = copy;
    tkn_status status = copy ? TKN_OK : TKN_NO_MEMORY();
    for (char *word; status == TKN_OK && (word = strsep(&rest, ","));)
        status = parse_word(word, spec);
    free(copy);
    if (status == TKN_OK && spec->serial && strchr(name, ','))
        status = TKN_FAIL(TKN_ERROR_INPUT, "serial goes with no other word");
    return status == TKN_OK ? TKN_OK
                            : TKN_FAIL(status, "placement '%s': %s", name, tkn_error_message());
}

bool tkn_has_partitions(const tkn_placement_spec *spec)
{
    for (size_t i = 0; i < spec->count; i++)
        if (spec->sms[i])
            return true;
    return false;
}

tkn_placement_name tkn_placement_name_of(const tkn_placement_spec *spec)
{
    /* Each word brings a comma before it, and the first is dropped. */
    char words[sizeof(tkn_placement_name) + 1] = "", *at = words;
    at = stpcpy(at, spec->serial ? ",serial" : spec->graph ? ",graph" : "");
    for (size_t i = 0; tkn_has_partitions(spec) && i < spec->count; i++) {
        at = stpcpy(at, i ? "+" : ",sms=");
        at += spec->sms[i] ? snprintf(at, 6, "%d", spec->sms[i]) : snprintf(at, 4, "all");
    }
    if (spec->prioritized)
        at += snprintf(at, 12, ",priority=%c", (char)('0' + spec->prioritized));
    stpcpy(at, spec->reversed ? ",reversed" : at == words ? ",streams" : "");
    tkn_placement_name name;
    stpcpy(name.text, words + 1);
    return name;
}

tkn_status tkn_placement_create(tkn_placement *self, tkn_device *device,
                                const tkn_placement_spec *spec)
{
    *self = (tkn_placement){device, *spec};
    if (!device->gpu)
        return TKN_OK;
    int usual, highest;
    TKN_TRY(TKN_CUDA(cuCtxGetStreamPriorityRange, &usual, &highest));
    if (tkn_has_partitions(spec))
        TKN_TRY(tkn_partition_make(device, spec->sms, spec->count, self->parts));
    for (size_t i = 0; i < spec->count; i++) {
        const int priority = spec->prioritized == i + 1 ? highest : usual;
        CUstream *stream = &self->streams[i];
        if (spec->serial && i > 0)
            *stream = self->streams[0];
        else if (self->parts[i])
            TKN_TRY(TKN_CUDA(cuGreenCtxStreamCreate, stream, self->parts[i], CU_STREAM_NON_BLOCKING,
                             priority));
        else
            TKN_TRY(TKN_CUDA(cuStreamCreateWithPriority, stream, CU_STREAM_NON_BLOCKING, priority));
    }
    return TKN_OK;
}

void tkn_placement_destroy(tkn_placement *self)
{
    if (self->streams[0])
        tkn_driver.cuCtxSynchronize();
    for (size_t i = 0; i < self->spec.count; i++) {
        if (self->streams[i] && !(self->spec.serial && i > 0))
            tkn_driver.cuStreamDestroy(self->streams[i]);
        if (self->parts[i])
            tkn_driver.cuGreenCtxDestroy(self->parts[i]);
    }
}

tkn_status tkn_placement_open(tkn_device *device, const char *name, size_t count,
                              tkn_placement **placement)
{
    if (!device || !name || !placement)
        return TKN_FAIL(TKN_ERROR_INPUT, "an argument of tkn_placement_open is NULL");
    tkn_placement_spec spec;
    tkn_placement made;
    *placement = NULL;
    TKN_TRY(tkn_placement_spec_parse(name, count, &spec));
    if (!device->gpu)
        return TKN_FAIL(TKN_ERROR_UNAVAILABLE, "a placement needs a GPU");
    TKN_TRY(tkn_device_enter(device));
    tkn_status status = tkn_placement_create(&made, device, &spec);
    if (status == TKN_OK && !(*placement = malloc(sizeof made)))
        status = TKN_NO_MEMORY();
    if (*placement)
        **placement = made;
    else
        tkn_placement_destroy(&made);
    tkn_device_leave(device);
    return status;
}

void *tkn_placement_stream(const tkn_placement *placement, size_t index)
{
    return placement && index < placement->spec.count ? placement->streams[index] : NULL;
}

size_t tkn_placement_order(const tkn_placement *placement, size_t position)
{
    return placement && placement->spec.reversed && position < placement->spec.count
               ? placement->spec.count - 1 - position
               : position;
}

void tkn_placement_close(tkn_placement *placement)
{
    if (placement && tkn_device_enter(placement->device) == TKN_OK) {
        tkn_placement_destroy(placement);
        tkn_device_leave(placement->device);
    }
    free(placement);
}
