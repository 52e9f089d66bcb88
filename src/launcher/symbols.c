#include "launcher/symbols.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "analyze/user_frame.h"
#include "process/program.h"

/* The frames of one file, by address. */
typedef struct module {
    tkn_trace *trace;
    const char *path;
    tkn_frame **frames;
    size_t count;
    bool wants_lines;
    uint32_t *stubs; /* for each frame of the trace: the launch stub that it leads to, or 0 */
    bool may_wrap;   /* the frame's next user line may be in a kernel's host wrapper */
    bool replaces;   /* the frame's present line is in that wrapper */
    const char *bytes;
    size_t length;
    const Elf64_Shdr *sections;
    size_t section_count;
} module;

static const void *part_of(const module *self, uint64_t offset, uint64_t length, size_t alignment)
{
    return offset <= self->length && length <= self->length - offset && offset % alignment == 0
               ? self->bytes + offset
               : NULL;
}

/* Empty when the file does not hold such a string. */
static const char *string_in(const module *self, size_t section, size_t at)
{
    const Elf64_Shdr *table = section < self->section_count ? &self->sections[section] : NULL;
    const char *strings = table ? part_of(self, table->sh_offset, table->sh_size, 1) : NULL;
    return strings && at < table->sh_size && strings[table->sh_size - 1] == '\0' ? strings + at
                                                                                 : "";
}

static size_t first_from(const module *self, uint64_t address)
{
    size_t low = 0, high = self->count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (self->frames[middle]->address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static tkn_status name_functions(module *self, const Elf64_Shdr *table)
{
    const Elf64_Sym *symbols = part_of(self, table->sh_offset, table->sh_size, _Alignof(Elf64_Sym));
    for (size_t i = 0; symbols && i < table->sh_size / sizeof *symbols; i++) {
        const Elf64_Sym *symbol = &symbols[i];
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC)
            continue;
        for (size_t at = first_from(self, symbol->st_value);
             at < self->count && self->frames[at]->address - symbol->st_value < symbol->st_size;
             at++)
            if (!self->frames[at]->function)
                TKN_TRY(tkn_trace_intern_string(self->trace,
                                                string_in(self, table->sh_link, symbol->st_name),
                                                &self->frames[at]->function));
    }
    return TKN_OK;
}

/* nvcc turns `k<<<...>>>()` into a call of a host function k, which calls a stub named after it.
 * That wrapper has the line of the kernel's definition, but we want the line of the launch. */
static void find_stubs(module *self)
{
    const tkn_trace *trace = self->trace;
    for (uint32_t stack = 0; stack < trace->stacks.entries.count; stack++) {
        size_t depth;
        const uint32_t *frames = tkn_trace_stack(trace, stack, &depth);
        uint32_t stub = 0;
        for (size_t i = 0; i < depth; i++) {
            const uint32_t function = trace->frames.items[frames[i]].function;
            if (strstr(tkn_trace_name(trace, function), "__device_stub_")) {
                stub = stub ? stub : function;
            } else if (stub) {
                self->stubs[frames[i]] = stub;
                break;
            }
        }
    }
}

static bool is_wrapper(const char *function, const char *stub)
{
    char name[256];
    if (strncmp(function, "_Z", 2) == 0)
        snprintf(name, sizeof name, "%s", function + 2 + (function[2] == 'L'));
    else
        snprintf(name, sizeof name, "_Z%zu%s", strlen(function), function);
    return strstr(stub, name) != NULL;
}

/* Inlined callers come after their callees, and the first that is the user's own is kept. */
static tkn_status take_line(module *self, tkn_frame *frame, const char *function, char *where)
{
    char *colon = strrchr(where, ':');
    const unsigned long line = colon ? strtoul(colon + 1, NULL, 10) : 0;
    if (line == 0 || (frame->line && !self->replaces &&
                      !tkn_is_library_file(tkn_trace_name(self->trace, frame->file))))
        return TKN_OK;
    const bool own = !tkn_is_library_file(where);
    self->replaces = own && self->may_wrap;
    self->may_wrap = !own && (self->may_wrap || strstr(where, ".stub.c:"));
    frame->line = (uint32_t)line;
    TKN_TRY(tkn_trace_intern(self->trace, where, (size_t)(colon - where), &frame->file));
    return *function == '?'
               ? TKN_OK
               : tkn_trace_intern(self->trace, function, strcspn(function, "\n"), &frame->function);
}

/* NULL for a frame that is to have no line. */
static tkn_frame *begin_frame(module *self, tkn_frame *frame)
{
    const uint32_t stub = self->stubs[frame - self->trace->frames.items];
    self->may_wrap = stub != 0;
    self->replaces = false;
    return stub && is_wrapper(tkn_trace_name(self->trace, frame->function),
                              tkn_trace_name(self->trace, stub))
               ? NULL
               : frame;
}

/* Each answer is the address, then a function line and a FILE:LINE line for each level. */
static tkn_status read_lines(module *self, FILE *answers)
{
    char *function = NULL, *where = NULL;
    size_t function_bytes = 0, where_bytes = 0, answered = 0;
    tkn_frame *frame = NULL;
    tkn_status status = TKN_OK;
    while (status == TKN_OK && getline(&function, &function_bytes, answers) > 0) {
        if (strncmp(function, "0x", 2) == 0)
            frame = answered < self->count ? begin_frame(self, self->frames[answered++]) : NULL;
        else if (getline(&where, &where_bytes, answers) > 0 && frame)
            status = take_line(self, frame, function, where);
    }
    free(function);
    free(where);
    return status;
}

static tkn_status ask_for_lines(module *self, FILE *questions, FILE *answers)
{
    for (size_t i = 0; i < self->count; i++)
        fprintf(questions, "%llx\n", (unsigned long long)self->frames[i]->address);
    if (fseek(questions, 0, SEEK_SET) != 0)
        return TKN_OK;
    tkn_program helper = {
        .command = (char *const[]){"addr2line", "-afie", (char *)self->path, NULL},
        .input = fileno(questions),
        .output = fileno(answers),
    };
    if (tkn_program_start(&helper) != TKN_OK)
        return tkn_trace_warn(
            self->trace, TKN_WARN_NO_LINES,
            "native code is shown without lines, which need addr2line from binutils");
    tkn_program_wait(&helper, 0);
    return fseek(answers, 0, SEEK_SET) == 0 ? read_lines(self, answers) : TKN_OK;
}

static tkn_status find_lines(module *self)
{
    self->stubs = tkn_array_make(self->trace->frames.count, sizeof *self->stubs);
    if (!self->stubs)
        return TKN_NO_MEMORY();
    find_stubs(self);
    FILE *questions = fdopen(memfd_create("questions", MFD_CLOEXEC), "w+");
    FILE *answers = fdopen(memfd_create("answers", MFD_CLOEXEC), "w+");
    const tkn_status status =
        questions && answers ? ask_for_lines(self, questions, answers) : TKN_OK;
    if (questions)
        fclose(questions);
    if (answers)
        fclose(answers);
    free(self->stubs);
    return status;
}

static tkn_status read_elf(module *self)
{
    const Elf64_Ehdr *head = part_of(self, 0, sizeof *head, 1);
    if (!head || memcmp(head->e_ident, ELFMAG, SELFMAG) != 0 ||
        head->e_ident[EI_CLASS] != ELFCLASS64)
        return TKN_OK;
    self->sections =
        part_of(self, head->e_shoff, head->e_shnum * sizeof(Elf64_Shdr), _Alignof(Elf64_Shdr));
    self->section_count = self->sections ? head->e_shnum : 0;
    bool has_lines = false;
    for (size_t i = 0; i < self->section_count; i++) {
        const Elf64_Shdr *section = &self->sections[i];
        if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM)
            TKN_TRY(name_functions(self, section));
        const char *name = string_in(self, head->e_shstrndx, section->sh_name);
        has_lines |= strcmp(name, ".debug_line") == 0 || strcmp(name, ".gnu_debuglink") == 0;
    }
    /* Looking up lines in a framework's debug information would take minutes. */
    return self->wants_lines && has_lines && !tkn_is_library_module(self->path) ? find_lines(self)
                                                                                : TKN_OK;
}

static tkn_status resolve_module(module *self)
{
    const int descriptor = open(self->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return TKN_OK;
    struct stat about;
    self->length = fstat(descriptor, &about) == 0 ? (size_t)about.st_size : 0;
    void *bytes = mmap(NULL, self->length, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (bytes == MAP_FAILED)
        return TKN_OK;
    self->bytes = bytes;
    const tkn_status status = read_elf(self);
    munmap(bytes, self->length);
    return status;
}

static int by_module_and_address(const void *left, const void *right)
{
    const tkn_frame *a = *(tkn_frame *const *)left, *b = *(tkn_frame *const *)right;
    if (a->module != b->module)
        return a->module < b->module ? -1 : 1;
    return (a->address > b->address) - (a->address < b->address);
}

tkn_status tkn_symbols_resolve(tkn_trace *trace, bool with_lines)
{
    TKN_VEC(tkn_frame *) frames = {0};
    TKN_TRY(TKN_VEC_RESERVE(&frames, trace->frames.count + 1));
    TKN_EACH (frame, &trace->frames)
        if (frame->module && frame->address)
            frames.items[frames.count++] = frame;
    qsort(frames.items, frames.count, sizeof(tkn_frame *), by_module_and_address);
    tkn_status status = TKN_OK;
    for (size_t first = 0; status == TKN_OK && first < frames.count;) {
        const uint32_t name = frames.items[first]->module;
        module next = {trace, tkn_trace_name(trace, name), frames.items + first,
                       .wants_lines = with_lines};
        for (; first < frames.count && frames.items[first]->module == name; first++)
            next.count++;
        status = resolve_module(&next);
    }
    TKN_VEC_FREE(&frames);
    return status;
}

void tkn_symbols_encode(const tkn_trace *trace, size_t first, size_t end, tkn_encoder *encoder)
{
    for (size_t i = first; i < end; i++) {
        const tkn_frame *frame = &trace->frames.items[i];
        if (frame->address && (frame->function || frame->file))
            tkn_encode_place(encoder, &(tkn_frame_location){tkn_trace_name(trace, frame->module),
                                                            tkn_trace_name(trace, frame->function),
                                                            tkn_trace_name(trace, frame->file),
                                                            frame->line, frame->address});
    }
}
