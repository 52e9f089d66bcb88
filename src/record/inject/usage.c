#include "record/inject/usage.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cuda.h>

#include "base/clock.h"
#include "device/library.h"
#include "record/inject/events.h"
#include "record/inject/inject.h"
#include "record/inject/journal.h"
#include "trace/trace.h"

enum { LONGEST_COMMAND = 16 << 10, START_FIELD = 22 };

static size_t read_file(const char *path, char *text, size_t bytes)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t got = descriptor < 0 ? 0 : read(descriptor, text, bytes - 1);
    if (descriptor >= 0)
        close(descriptor);
    const size_t length = got > 0 ? (size_t)got : 0;
    text[length] = '\0';
    return length;
}

void tkn_thread_read(pid_t thread, const char *file, char *text, size_t bytes)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/%s", thread, file);
    read_file(path, text, bytes);
}

void tkn_threads_list(tkn_thread_ids *threads)
{
    DIR *folder = opendir("/proc/self/task");
    threads->count = 0;
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            (void)TKN_VEC_PUSH(threads, (pid_t)strtol(entry->d_name, NULL, 10));
    closedir(folder);
}

/* As pthread_getcpuclockid makes it, which needs a pthread_t. */
clockid_t tkn_thread_cpu_clock(pid_t thread)
{
    return (clockid_t)(~(unsigned)thread << 3 | 6);
}

/* The kernel counts it in ticks since boot. Where it does not, the launch stands in. */
static int64_t find_start_ns(void)
{
    char text[1024];
    read_file("/proc/self/stat", text, sizeof text);
    const char *at = strrchr(text, ')');
    for (int field = 3; at && field <= START_FIELD; field++)
        at = strchr(at + 1, ' ');
    const int64_t ticks = at ? strtoll(at, NULL, 10) : 0, now_ns = tkn_clock_now_ns();
    const int64_t start_ns =
        ticks * (TKN_SECOND / sysconf(_SC_CLK_TCK)) - (tkn_clock_read_ns(CLOCK_BOOTTIME) - now_ns);
    return start_ns > tkn_inject_run->start_ns && start_ns <= now_ns ? start_ns
                                                                     : tkn_inject_run->start_ns;
}

void tkn_usage_note_process(void)
{
    static char words[LONGEST_COMMAND];
    tkn_text command = {0};
    const size_t length = read_file("/proc/self/cmdline", words, sizeof words);
    for (const char *word = words; word < words + length; word += strlen(word) + 1) {
        tkn_text_add(&command, command.length ? " " : "");
        tkn_text_add_quoted(&command, word);
    }
    const int64_t start_ns = find_start_ns();
    tkn_encoder *encoder = tkn_journal_lock_always();
    if (encoder) {
        tkn_encode_process(encoder, getpid(), tkn_run_rank(), start_ns, tkn_text_get(&command));
        tkn_journal_unlock();
    }
    tkn_text_free(&command);
}

typedef struct thread_use {
    pid_t id;
    int64_t cpu_ns;
} thread_use;

static void note_thread(thread_use use)
{
    char name[32];
    tkn_thread_read(use.id, "comm", name, sizeof name);
    name[strcspn(name, "\n")] = '\0';
    tkn_encoder *encoder = tkn_journal_lock();
    if (!encoder)
        return;
    TKN_ENCODE(encoder, THREAD, (uint64_t)use.id, tkn_encode_string(encoder, name), 0,
               (uint64_t)(use.cpu_ns + 1));
    tkn_journal_unlock();
}

void tkn_usage_note_threads(void)
{
    static tkn_thread_ids threads;
    static TKN_VEC(thread_use) before;
    __typeof__(before) after = {0};
    tkn_threads_list(&threads);
    TKN_EACH (id, &threads) {
        const thread_use use = {*id, tkn_clock_read_ns(tkn_thread_cpu_clock(*id))};
        bool known = false;
        TKN_EACH (old, &before)
            known |= old->id == use.id && old->cpu_ns == use.cpu_ns;
        if (use.cpu_ns >= 0 && TKN_VEC_PUSH(&after, use) == TKN_OK && !known)
            note_thread(use);
    }
    TKN_VEC_FREE(&before);
    before = after;
}

#define DRIVER_FUNCTION(name, driver) ((__typeof__(&name))dlsym(driver, NAME_OF(name)))
#define NAME_OF(name) #name

static void note_card(void *driver, int device)
{
    __auto_type get_name = DRIVER_FUNCTION(cuDeviceGetName, driver);
    __auto_type get_memory = DRIVER_FUNCTION(cuDeviceTotalMem, driver);
    __auto_type get = DRIVER_FUNCTION(cuDeviceGetAttribute, driver);
    char name[256];
    size_t bytes;
    int sms, major, minor;
    if (!get_name || !get_memory || !get || get_name(name, sizeof name, device) ||
        get_memory(&bytes, device) || get(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device) ||
        get(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) ||
        get(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        return;
    tkn_encoder *encoder = tkn_journal_lock_always();
    if (!encoder)
        return;
    TKN_ENCODE(encoder, CARD, (uint64_t)device, tkn_encode_string(encoder, name), bytes,
               (uint64_t)sms, (uint64_t)major, (uint64_t)minor);
    tkn_journal_unlock();
}

void tkn_usage_note_cards(void)
{
    static bool noted[TKN_MOST_DEVICES];
    for (int device = 0; device < TKN_MOST_DEVICES; device++) {
        void *driver;
        if (noted[device] || !tkn_events_saw_device((unsigned)device))
            continue;
        noted[device] = true;
        if (tkn_library_open(TKN_LIBRARY_DRIVER, &driver) == TKN_OK)
            note_card(driver, device);
    }
}
