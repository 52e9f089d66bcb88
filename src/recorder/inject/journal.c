#include "recorder/inject/journal.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "recorder/inject/inject.h"

enum { MOST_WAITING_BYTES = 8 << 20, WORTH_WRITING_BYTES = 256 << 10, GENERATION_SHIFT = 48 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tkn_encoder encoder;
static atomic_bool closed;
static uint64_t lost;
static uint64_t generation; /* counts forks, so that a child does not end its parent's spans */

tkn_encoder *tkn_journal_lock_always(void)
{
    if (closed)
        return NULL;
    pthread_mutex_lock(&lock);
    tkn_encoder_tidy(&encoder);
    return &encoder;
}

tkn_encoder *tkn_journal_lock(void)
{
    if (!tkn_journal_lock_always())
        return NULL;
    if (encoder.out.length < MOST_WAITING_BYTES)
        return &encoder;
    lost++;
    tkn_journal_unlock();
    return NULL;
}

void tkn_journal_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void tkn_journal_add_span(const tkn_span_event *span)
{
    if (!tkn_journal_lock())
        return;
    tkn_encode_span(&encoder, span);
    tkn_journal_unlock();
}

void tkn_journal_add_overhead(const char *name, int64_t start_ns, int64_t end_ns)
{
    tkn_journal_add_span(&(tkn_span_event){TKN_IN_OVERHEADS, name, NULL, start_ns, end_ns,
                                           .thread = (uint32_t)tkn_inject_thread()});
}

void tkn_journal_add_sample(const tkn_sample_event *sample)
{
    if (!tkn_journal_lock())
        return;
    tkn_encode_sample(&encoder, sample);
    tkn_journal_unlock();
}

void tkn_journal_add_state(tkn_file_state state)
{
    const int64_t cpu_ns = tkn_clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
    if (!tkn_journal_lock_always())
        return;
    TKN_ENCODE(&encoder, STATE, state, (uint64_t)tkn_clock_now_ns(), (uint64_t)(cpu_ns + 1));
    tkn_journal_unlock();
}

void tkn_journal_add_lost(uint64_t count)
{
    if (!tkn_journal_lock_always())
        return;
    lost += count;
    tkn_journal_unlock();
}

void tkn_journal_warn(tkn_warning code, const char *format, ...)
{
    char sentence[TKN_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    if (!tkn_journal_lock_always())
        return;
    tkn_encode_warning(&encoder, code, sentence);
    tkn_journal_unlock();
}

uint64_t tkn_journal_begin(const tkn_span_event *span)
{
    if (!tkn_journal_lock())
        return 0;
    const uint64_t id = tkn_encode_open(&encoder, span) | generation << GENERATION_SHIFT;
    tkn_journal_unlock();
    return id;
}

void tkn_journal_end(uint64_t id, int64_t end_ns)
{
    if (id == 0 || id >> GENERATION_SHIFT != generation || !tkn_journal_lock_always())
        return;
    tkn_encode_close(&encoder, id - (generation << GENERATION_SHIFT), end_ns);
    tkn_journal_unlock();
}

bool tkn_journal_write(tkn_member *member, bool lazily)
{
    static tkn_text chunks;
    if (!tkn_journal_lock_always())
        return false;
    if (lost > 0)
        TKN_ENCODE(&encoder, LOST, lost);
    lost = 0;
    const bool due = encoder.out.length > (lazily ? WORTH_WRITING_BYTES : 0) || encoder.out.failed;
    if (due)
        tkn_encoder_take(&encoder, &chunks);
    tkn_journal_unlock();
    off_t length = member->whole_bytes;
    if (due && !tkn_chunks_append(member->path, &length, &chunks)) {
        member->file_error = errno;
        tkn_journal_close();
    }
    member->whole_bytes = length;
    return !closed;
}

void tkn_journal_close(void)
{
    closed = true;
}

bool tkn_journal_is_closed(void)
{
    return closed;
}

void tkn_journal_reset_in_child(bool keep_open)
{
    /* If another thread was changing the encoder at the fork, its memory is not freed. */
    if (keep_open && pthread_mutex_trylock(&lock) == 0)
        tkn_encoder_free(&encoder);
    pthread_mutex_init(&lock, NULL);
    if (keep_open)
        encoder = (tkn_encoder){0};
    lost = 0;
    generation++;
    closed = closed || !keep_open;
}
