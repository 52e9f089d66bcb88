#include "recorder/kernel_names.h"

#include "base/intern.h"

/* This is far more API calls than occur between a launch and the delivery of its record. */
enum { RECENT = 1 << 16 };

static tkn_interner names;
static struct {
    uint32_t correlation, name;
} recent[RECENT];

void tkn_kernel_names_note(const tkn_record *launch)
{
    uint32_t name;
    if (launch->name && tkn_intern_string(&names, launch->name, &name) == TKN_OK)
        recent[launch->correlation % RECENT] = (__typeof__(*recent)){launch->correlation, name};
}

void tkn_kernel_names_correct(tkn_record *kernel)
{
    const uint32_t id = kernel->correlation;
    if (id && !kernel->graph && recent[id % RECENT].correlation == id)
        kernel->name = tkn_interner_get(&names, recent[id % RECENT].name);
}
