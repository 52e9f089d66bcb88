#include "recorder/stacks/modules.h"

#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/intern.h"
#include "recorder/stacks/peek.h"

typedef TKN_VEC(tkn_module) module_list;

static module_list modules;
static tkn_interner paths;
static int64_t next_after_miss_ns, next_anyway_ns;

const tkn_module *tkn_module_at(uintptr_t address)
{
    size_t low = 0, high = modules.count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (address < modules.items[middle].start)
            high = middle;
        else if (address >= modules.items[middle].end)
            low = middle + 1;
        else
            return &modules.items[middle];
    }
    return NULL;
}

static bool read_headers(uintptr_t base, tkn_module *module)
{
    ElfW(Ehdr) file;
    ElfW(Phdr) segments[32];
    if (!tkn_peek(base, &file, sizeof file) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 ||
        file.e_phnum > TKN_COUNT(segments) ||
        !tkn_peek(base + file.e_phoff, segments, file.e_phnum * sizeof *segments))
        return false;
    uintptr_t index = 0;
    for (size_t i = file.e_phnum; i-- > 0;) {
        if (segments[i].p_type == PT_LOAD)
            module->bias = base - (segments[i].p_vaddr - segments[i].p_offset);
        if (segments[i].p_type == PT_GNU_EH_FRAME)
            index = segments[i].p_vaddr;
    }
    module->frame_index = index ? module->bias + index : 0;
    return true;
}

static void add_module(module_list *list, tkn_module module, uintptr_t base, const char *path)
{
    uint32_t id;
    if (tkn_intern_string(&paths, path, &id) != TKN_OK)
        return;
    module.path = tkn_interner_get(&paths, id);
    const tkn_module *known = tkn_module_at(module.start);
    if (known && known->start == module.start && known->end == module.end &&
        known->path == module.path)
        (void)TKN_VEC_PUSH(list, *known);
    else if (read_headers(base, &module))
        (void)TKN_VEC_PUSH(list, module);
}

static void read_list(module_list *list)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char *line = NULL;
    size_t capacity = 0;
    uintptr_t base = 0;
    uint64_t base_inode = 0;
    while (maps && getline(&line, &capacity, maps) > 0) {
        /* start-end modes offset device inode path */
        char *at = line;
        tkn_module module = {.start = strtoull(at, &at, 16)};
        module.end = strtoull(at + 1, &at, 16);
        const bool runs = at[3] == 'x';
        const uint64_t offset = strtoull(at + 5, &at, 16);
        const uint64_t inode = strtoull(at + 1 + strcspn(at + 1, " "), &at, 10);
        at += strspn(at, " ");
        at[strcspn(at, "\n")] = '\0';
        if (offset == 0 && *at) {
            base = module.start;
            base_inode = inode;
        }
        if (runs && *at && inode == base_inode && strncmp(at, "/dev/nvidia", 11) != 0)
            add_module(list, module, base, at);
    }
    free(line);
    if (maps)
        fclose(maps);
}

bool tkn_modules_refresh(bool miss)
{
    const int64_t start_ns = tkn_clock_now_ns();
    if (start_ns < (miss ? next_after_miss_ns : next_anyway_ns))
        return false;
    module_list fresh = {0};
    read_list(&fresh);
    const bool changed = fresh.count != modules.count ||
                         (fresh.count > 0 && memcmp(fresh.items, modules.items,
                                                    fresh.count * sizeof *fresh.items) != 0);
    TKN_VEC_FREE(&modules);
    modules = fresh;
    /* JIT-compiled code is in no module, so it always misses. */
    const int64_t end_ns = tkn_clock_now_ns();
    next_after_miss_ns = end_ns + (end_ns - start_ns) * (changed ? 10 : 500);
    next_anyway_ns = end_ns + 10 * TKN_SECOND;
    return changed;
}
