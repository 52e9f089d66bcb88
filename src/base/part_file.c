#include "base/part_file.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/vec.h"

static _Atomic(const char *) watched;

static void on_signal(int number)
{
    const char *name = watched;
    if (name)
        unlink(name);
    signal(number, SIG_DFL);
    raise(number);
}

/* A signal that the program handles or ignores will not kill it, so it is left alone. */
static void swap_handlers(sighandler_t from, sighandler_t to)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ, SIGXCPU};
    for (size_t i = 0; i < TKN_COUNT(numbers); i++) {
        struct sigaction now;
        if (sigaction(numbers[i], NULL, &now) == 0 && now.sa_handler == from)
            signal(numbers[i], to);
    }
}

void tkn_part_file_watch(const char *name)
{
    const char *none = NULL;
    if (atomic_compare_exchange_strong(&watched, &none, name))
        swap_handlers(SIG_DFL, on_signal);
}

void tkn_part_file_forget(char *name)
{
    if (watched == name) {
        swap_handlers(on_signal, SIG_DFL);
        watched = NULL;
    }
    *name = '\0';
}
