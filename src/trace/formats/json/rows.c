/* The viewer's rows (a `pid` and a `tid`), their metadata, and the process of each. */
#include "trace/formats/json/reader.h"

/* Our export describes a row in `args.truekern`. */
enum {
    NAME,
    OURS,
    PROCESS,
    PID,
    RANK,
    COMMAND,
    HOST,
    CUT,
    START,
    END,
    CPU,
    DEVICE,
    CARD,
    THREAD,
    LABEL
};

static const tkn_key metadata_keys[] = {
    {"name", NAME},
    {"truekern", OURS, TKN_KEY_PARENT},
    {"process", PROCESS, TKN_KEY_INNER},
    {"pid", PID, TKN_KEY_INNER},
    {"rank", RANK, TKN_KEY_INNER},
    {"command", COMMAND, TKN_KEY_INNER},
    {"host", HOST, TKN_KEY_INNER},
    {"cut", CUT, TKN_KEY_INNER},
    {"start_ns", START, TKN_KEY_INNER},
    {"end_ns", END, TKN_KEY_INNER},
    {"cpu_ns", CPU, TKN_KEY_INNER},
    {"device", DEVICE, TKN_KEY_INNER},
    {"card", CARD, TKN_KEY_INNER},
    {"thread", THREAD, TKN_KEY_INNER},
    {"name", LABEL, TKN_KEY_INNER},
};

enum { CARD_ID, CARD_NAME, CARD_MEMORY, CARD_SMS, CARD_MAJOR, CARD_MINOR };

static const tkn_key card_keys[] = {
    {"id", CARD_ID},      {"name", CARD_NAME},          {"totalGlobalMem", CARD_MEMORY},
    {"numSms", CARD_SMS}, {"computeMajor", CARD_MAJOR}, {"computeMinor", CARD_MINOR},
};

void tkn_json_learn_metadata_keys(tkn_json_reader *reader)
{
    tkn_key_table_fill(&reader->metadata_keys, metadata_keys, TKN_COUNT(metadata_keys));
    tkn_key_table_fill(&reader->card_keys, card_keys, TKN_COUNT(card_keys));
}

/* 7 and "7" are one id. Other text becomes a number that no file would use, and a `label`. */
static tkn_status identify(tkn_json_reader *reader, tkn_token token, int64_t *id, uint32_t *label)
{
    *label = 0;
    if (tkn_token_scaled(token, 0, id))
        return TKN_OK;
    TKN_TRY(tkn_json_intern(reader, token, label));
    *id = INT64_MIN + *label;
    return TKN_OK;
}

tkn_status tkn_json_find_row(tkn_json_reader *reader, const tkn_fields *fields, uint32_t *row)
{
    int64_t ids[2];
    uint32_t labels[2], owner;
    TKN_TRY(identify(reader, tkn_field(fields, TKN_F_PID), &ids[0], &labels[0]));
    TKN_TRY(identify(reader, tkn_field(fields, TKN_F_TID), &ids[1], &labels[1]));
    tkn_json_recent *recent =
        &reader->recent[(uint64_t)(ids[0] ^ ids[1]) % TKN_COUNT(reader->recent)];
    if (recent->known && recent->pid == ids[0] && recent->tid == ids[1]) {
        *row = recent->row;
        return TKN_OK;
    }
    TKN_TRY(tkn_intern(&reader->row_places, ids, sizeof ids, row));
    *recent = (tkn_json_recent){ids[0], ids[1], *row, true};
    if (*row < reader->rows.count)
        return TKN_OK;
    TKN_TRY(tkn_intern(&reader->owner_places, ids, sizeof ids[0], &owner));
    if (owner == reader->owners.count)
        TKN_TRY(TKN_VEC_PUSH(&reader->owners, (tkn_json_owner){ids[0] < 0 ? -1 : ids[0], -1, -1,
                                                               labels[0], labels[0]}));
    /* Linux's thread ids stay below 2^22, which leaves room for those that do not fit 32 bits. */
    const bool fits = ids[1] >= INT32_MIN && ids[1] <= UINT32_MAX;
    const uint32_t thread = fits ? (uint32_t)ids[1] : 1000000000 + *row;
    return TKN_VEC_PUSH(&reader->rows, (tkn_json_row){owner, thread, labels[1]});
}

/* The file's first process was added before anything was known of it. */
static tkn_status new_process(tkn_json_reader *reader, int64_t pid, uint16_t *process)
{
    if (reader->claimed && tkn_trace_add_process(reader->trace, pid, process) != TKN_OK)
        return TKN_FAIL(TKN_ERROR_INPUT, "%s: %s", reader->path, tkn_error_message());
    if (!reader->claimed) {
        *process = (uint16_t)reader->before.processes.count;
        reader->trace->processes.items[*process].pid = pid;
    }
    reader->claimed = true;
    return TKN_OK;
}

tkn_status tkn_json_find_process(tkn_json_reader *reader, uint32_t row, bool claims,
                                 uint16_t *process)
{
    tkn_json_owner *owner = &reader->owners.items[reader->rows.items[row].owner];
    if (owner->process < 0 && claims) {
        TKN_TRY(new_process(reader, owner->pid, process));
        owner->process = *process;
    }
    if (owner->process >= 0)
        reader->current = (uint16_t)owner->process;
    *process = reader->current;
    return TKN_OK;
}

static int64_t natural(const tkn_fields *fields, int field, int64_t most)
{
    return tkn_token_natural(tkn_field(fields, field), most, -1);
}

tkn_status tkn_json_take_card(tkn_json_reader *reader, tkn_token object, int64_t *device,
                              tkn_traced_card *card)
{
    tkn_fields about;
    tkn_scan_members(object, &reader->card_keys, &about);
    *device = tkn_token_natural(tkn_field(&about, CARD_ID), INT64_MAX, *device);
    *card = (tkn_traced_card){
        .memory_bytes = natural(&about, CARD_MEMORY, INT64_MAX),
        .sms = (int32_t)natural(&about, CARD_SMS, INT32_MAX),
        .major = (int32_t)natural(&about, CARD_MAJOR, INT32_MAX),
        .minor = (int32_t)natural(&about, CARD_MINOR, INT32_MAX),
        .device = (uint8_t)*device,
    };
    return tkn_json_intern(reader, tkn_field(&about, CARD_NAME), &card->name);
}

static tkn_status take_our_gpu(tkn_json_reader *reader, const tkn_fields *about,
                               const tkn_json_owner *owner)
{
    if (tkn_field(about, CARD).type != TKN_TOKEN_OBJECT)
        return TKN_OK;
    tkn_traced_card read, *card;
    int64_t device = owner->device;
    TKN_TRY(tkn_json_take_card(reader, tkn_field(about, CARD), &device, &read));
    read.process = (uint16_t)owner->process;
    TKN_TRY(tkn_trace_card(reader->trace, read.process, read.device, &card));
    *card = read;
    return TKN_OK;
}

static tkn_status take_our_owner(tkn_json_reader *reader, const tkn_fields *about,
                                 tkn_json_owner *owner)
{
    const int64_t number = natural(about, PROCESS, INT64_MAX);
    uint32_t place;
    TKN_TRY(tkn_intern(&reader->export_places, &number, sizeof number, &place));
    const size_t index = reader->before.processes.count + place;
    for (uint16_t added; !reader->claimed || index >= reader->trace->processes.count;)
        TKN_TRY(new_process(reader, -1, &added));
    reader->exported = true;
    owner->process = (int32_t)index;
    owner->device = (int32_t)natural(about, DEVICE, TKN_MOST_DEVICES - 1);
    if (owner->device >= 0)
        return take_our_gpu(reader, about, owner);
    tkn_process *process = &reader->trace->processes.items[index];
    process->pid = natural(about, PID, INT64_MAX);
    process->rank = natural(about, RANK, INT64_MAX);
    process->start_ns = natural(about, START, TKN_LATEST_NS);
    process->end_ns = natural(about, END, TKN_LATEST_NS);
    process->end_ns = process->end_ns < process->start_ns ? -1 : process->end_ns;
    process->cpu_ns = natural(about, CPU, INT64_MAX);
    process->cut = tkn_field(about, CUT).type == TKN_TOKEN_TRUE;
    TKN_TRY(tkn_json_intern(reader, tkn_field(about, COMMAND), &process->command));
    return tkn_json_intern(reader, tkn_field(about, HOST), &process->host);
}

static tkn_status take_our_thread(tkn_json_reader *reader, const tkn_fields *about, uint32_t place)
{
    tkn_json_row *row = &reader->rows.items[place];
    row->thread = (uint32_t)natural(about, THREAD, UINT32_MAX);
    const int64_t cpu_ns = natural(about, CPU, INT64_MAX);
    uint32_t name;
    TKN_TRY(tkn_json_intern(reader, tkn_field(about, LABEL), &name));
    if (name == 0 && cpu_ns < 0)
        return TKN_OK;
    uint16_t process;
    tkn_thread *thread;
    TKN_TRY(tkn_json_find_process(reader, place, false, &process));
    TKN_TRY(tkn_trace_thread(reader->trace, process, row->thread, &thread));
    thread->name = name;
    thread->cpu_ns = cpu_ns;
    return TKN_OK;
}

tkn_status tkn_json_take_metadata(tkn_json_reader *reader, const tkn_fields *fields)
{
    const bool of_thread = tkn_token_is(tkn_field(fields, TKN_F_NAME), "thread_name");
    if (!of_thread && !tkn_token_is(tkn_field(fields, TKN_F_NAME), "process_name"))
        return TKN_OK;
    tkn_fields about;
    uint32_t place, name;
    tkn_scan_members(tkn_field(fields, TKN_F_ARGS), &reader->metadata_keys, &about);
    TKN_TRY(tkn_json_find_row(reader, fields, &place));
    TKN_TRY(tkn_json_intern(reader, tkn_field(&about, NAME), &name));
    tkn_json_row *row = &reader->rows.items[place];
    tkn_json_owner *owner = &reader->owners.items[row->owner];
    if (tkn_field(&about, OURS).type == TKN_TOKEN_OBJECT)
        return of_thread ? take_our_thread(reader, &about, place)
                         : take_our_owner(reader, &about, owner);
    if (of_thread) {
        row->name = name;
        row->named = true;
    } else {
        owner->name = name;
        reader->xla |= tkn_xla_names_owner(tkn_trace_name(reader->trace, name));
    }
    return TKN_OK;
}

/* Kineto writes "thread 7 (python)". */
static tkn_status name_thread(tkn_trace *trace, const tkn_json_row *row)
{
    const char *name = tkn_trace_name(trace, row->name), *bracket = strchr(name, '(');
    size_t length = strlen(name);
    if (strncmp(name, "thread ", 7) == 0 && bracket && name[length - 1] == ')') {
        length -= (size_t)(bracket + 2 - name);
        name = bracket + 1;
    }
    tkn_thread *thread;
    TKN_TRY(tkn_trace_thread(trace, row->process, row->thread, &thread));
    return tkn_trace_intern(trace, name, length, &thread->name);
}

tkn_status tkn_json_name_rows(tkn_json_reader *reader)
{
    if (reader->exported)
        return TKN_OK;
    TKN_EACH (row, &reader->rows)
        if (row->used && row->name)
            TKN_TRY(name_thread(reader->trace, row));
    TKN_EACH (owner, &reader->owners)
        if (owner->process >= 0 && !reader->xla)
            reader->trace->processes.items[owner->process].command = owner->name;
    return TKN_OK;
}
