#include "recorder/stacks/native.h"

#include <string.h>

#include "recorder/stacks/cfi.h"
#include "recorder/stacks/peek.h"

typedef struct registers {
    uintptr_t pc, sp, fp;
} registers;

typedef enum outcome { STEPPED, OUTERMOST, NEEDS_FP, STUCK } outcome;

/* Half of a sample is left for Python's frames. */
enum {
    DEEPEST = TKN_DEEPEST_STACK / 2,
    CACHED_STEPS = 4096,
    COPY_BYTES = 8 << 10,
    DEEPEST_PROOF = 512
};

static struct {
    uintptr_t address;
    tkn_step step;
} cache[CACHED_STEPS];

#ifdef __x86_64__
static registers registers_of(const ucontext_t *context)
{
    const greg_t *saved = context->uc_mcontext.gregs;
    return (registers){(uintptr_t)saved[REG_RIP], (uintptr_t)saved[REG_RSP],
                       (uintptr_t)saved[REG_RBP]};
}
#define READ_OWN_REGISTERS(to)                                        \
    __asm__ volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0" \
                     : "=a"((to).pc), "=c"((to).sp), "=d"((to).fp))
#else
#define registers_of(context) ((registers){0})
#define READ_OWN_REGISTERS(to) ((to).pc = 0)
#endif

uintptr_t tkn_context_pc(const ucontext_t *context)
{
    return registers_of(context).pc;
}

void tkn_snapshot_take(tkn_snapshot *snapshot, const ucontext_t *context)
{
    const registers now = registers_of(context);
    snapshot->pc = now.pc;
    snapshot->sp = now.sp;
    snapshot->fp = now.fp;
    snapshot->length = tkn_peek_some(now.sp, snapshot->stack, sizeof snapshot->stack);
    snapshot->whole = true;
}

static bool read_stack(tkn_snapshot *snapshot, uintptr_t address, uintptr_t *word)
{
    const size_t at = address - snapshot->sp;
    if (at > sizeof snapshot->stack - sizeof *word)
        return !snapshot->whole && address > snapshot->sp && tkn_peek(address, word, sizeof *word);
    while (!snapshot->whole && at + sizeof *word > snapshot->length) {
        const size_t got = tkn_peek_some(snapshot->sp + snapshot->length,
                                         snapshot->stack + snapshot->length, COPY_BYTES);
        snapshot->length += got;
        snapshot->whole = got < COPY_BYTES;
    }
    if (at + sizeof *word > snapshot->length)
        return false;
    memcpy(word, snapshot->stack + at, sizeof *word);
    return true;
}

static const tkn_module *find_module(uintptr_t address)
{
    if (tkn_modules_refresh(!tkn_module_at(address)))
        memset(cache, 0, sizeof cache);
    return tkn_module_at(address);
}

static outcome step_out(tkn_snapshot *snapshot, registers *now)
{
    const tkn_module *module = tkn_module_at(now->pc);
    if (!module)
        return STUCK;
    __typeof__(*cache) *cached = &cache[(now->pc ^ now->pc >> 12) % CACHED_STEPS];
    if (cached->address != now->pc) {
        cached->step = tkn_cfi_step(module, now->pc);
        cached->address = now->pc;
    }
    const tkn_step step = cached->step;
    if (step.kind == TKN_STEP_UNKNOWN || step.kind == TKN_STEP_OUTERMOST)
        return step.kind == TKN_STEP_UNKNOWN ? STUCK : OUTERMOST;
    if (step.kind == TKN_STEP_FROM_FP && !now->fp)
        return NEEDS_FP;
    const uintptr_t sp =
        (step.kind == TKN_STEP_FROM_SP ? now->sp : now->fp) + (uintptr_t)(intptr_t)step.offset;
    if (sp <= now->sp || !read_stack(snapshot, sp + (uintptr_t)(intptr_t)step.return_at, &now->pc))
        return STUCK;
    /* A saved frame pointer below the stack pointer has already been popped. */
    const uintptr_t fp_address = sp + (uintptr_t)(intptr_t)step.fp_at;
    if (step.fp_at && fp_address >= now->sp && !read_stack(snapshot, fp_address, &now->fp))
        return STUCK;
    /* A return address may be past the end of its function, or on the next line. */
    now->pc--;
    now->sp = sp;
    return STEPPED;
}

/* The kernel does not give a sleeping thread's frame pointer. We take the lowest stack address from
 * which the frames lead all the way to the thread's entry point. */
static bool find_fp(tkn_snapshot *snapshot, registers *now)
{
    uintptr_t returns_to;
    for (uintptr_t fp = (now->sp + 15) & ~(uintptr_t)15;
         fp - now->sp < TKN_SNAPSHOT_BYTES && read_stack(snapshot, fp + sizeof fp, &returns_to);
         fp += 16) {
        registers tried = {now->pc, now->sp, fp};
        outcome result = tkn_module_at(returns_to) ? STEPPED : STUCK;
        for (int depth = 0; result == STEPPED && depth < DEEPEST_PROOF; depth++)
            result = step_out(snapshot, &tried);
        if (result == OUTERMOST) {
            now->fp = fp;
            return true;
        }
    }
    return false;
}

static bool add_frame(uintptr_t pc, tkn_sample_event *sample)
{
    const tkn_module *module = pc ? find_module(pc) : NULL;
    if (!module || sample->depth >= DEEPEST)
        return false;
    if (module != tkn_module_at((uintptr_t)add_frame))
        sample->stack[sample->depth++] =
            (tkn_frame_location){.module = module->path, .address = pc - module->bias};
    return true;
}

void tkn_native_add(uintptr_t pc, tkn_sample_event *sample)
{
    add_frame(pc, sample);
}

void tkn_native_walk(tkn_snapshot *snapshot, tkn_sample_event *sample)
{
    registers now = {snapshot->pc, snapshot->sp, snapshot->fp};
    for (outcome result = STEPPED; result == STEPPED && add_frame(now.pc, sample);) {
        result = step_out(snapshot, &now);
        if (result == NEEDS_FP && find_fp(snapshot, &now))
            result = step_out(snapshot, &now);
    }
}

__attribute__((noinline)) void tkn_native_walk_self(tkn_snapshot *scratch, tkn_sample_event *sample)
{
    READ_OWN_REGISTERS(*scratch);
    scratch->length = 0;
    scratch->whole = false;
    tkn_native_walk(scratch, sample);
    /* This frame must stay on the stack until the walk is over. */
    __asm__ volatile("" ::: "memory");
}
