#include "recorder/stacks/cfi.h"

#include <string.h>

#include "recorder/stacks/peek.h"

/* x86-64's numbers for its registers, and the pointer encodings that linkers use. */
enum { FP_REGISTER = 6, SP_REGISTER = 7, RETURN_REGISTER = 16 };
enum { FOUR_BYTES_FROM_HERE = 0x1B, FOUR_BYTES_FROM_INDEX = 0x3B, FOUR_BYTES = 0x03 };
enum { LONGEST_ENTRY = 8192, MOST_REMEMBERED = 8 };

/* A copy of one entry. Reading past its end gives zeros. */
typedef struct entry {
    uintptr_t address;
    size_t at, length;
    uint8_t bytes[LONGEST_ENTRY];
} entry;

typedef struct row {
    uint64_t base_register; /* UINT64_MAX when the frame needs an expression */
    int64_t offset, return_at, fp_at;
    bool outermost;
} row;

typedef struct machine {
    uint64_t code_unit;
    int64_t data_unit;
    uintptr_t place, target;
    row now, first, remembered[MOST_REMEMBERED];
    size_t remembered_count;
} machine;

static bool load(entry *self, uintptr_t address)
{
    uint32_t length;
    if (!tkn_peek(address, &length, sizeof length) || length > LONGEST_ENTRY)
        return false;
    self->address = address + sizeof length;
    self->at = 0;
    self->length = length;
    return tkn_peek(self->address, self->bytes, length);
}

static uint64_t take(entry *self, size_t bytes)
{
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; i++, self->at++)
        value |= (uint64_t)(self->at < self->length ? self->bytes[self->at] : 0) << 8 * i;
    return value;
}

/* Only 28 bits are kept, so that no product of two can overflow. */
static int64_t take_leb(entry *self, bool is_signed)
{
    int64_t value = 0, unit = 1;
    uint64_t byte;
    do {
        byte = take(self, 1);
        if (unit < 1 << 28) {
            value += (int64_t)(byte & 0x7F) * unit;
            unit <<= 7;
        }
    } while (byte & 0x80);
    return is_signed && (byte & 0x40) ? value - unit : value;
}

static void skip_block(entry *self)
{
    const size_t length = (size_t)take_leb(self, false);
    self->at += length;
}

static void note_saved(row *now, int64_t saved_register, int64_t at)
{
    if (saved_register == FP_REGISTER)
        now->fp_at = at;
    if (saved_register == RETURN_REGISTER)
        now->return_at = at;
}

static void restore(machine *self, int64_t restored)
{
    note_saved(&self->now, restored,
               restored == FP_REGISTER ? self->first.fp_at : self->first.return_at);
}

/* The instructions whose first operand is a register. False for any other. */
static bool run_on_register(machine *self, entry *code, unsigned instruction)
{
    row *now = &self->now;
    const int64_t which = take_leb(code, false);
    switch (instruction) {
    case 0x05: /* offset_extended */
    case 0x11: /* offset_extended_sf */
        note_saved(now, which, take_leb(code, instruction == 0x11) * self->data_unit);
        return true;
    case 0x06: /* restore_extended */
        restore(self, which);
        return true;
    case 0x07: /* undefined */
    case 0x08: /* same_value */
        now->outermost |= instruction == 0x07 && which == RETURN_REGISTER;
        note_saved(now, which, 0);
        return true;
    case 0x09: /* register */
        take_leb(code, false);
        return which != FP_REGISTER && which != RETURN_REGISTER;
    case 0x0C: /* def_cfa */
    case 0x12: /* def_cfa_sf */
        now->offset =
            instruction == 0x0C ? take_leb(code, false) : take_leb(code, true) * self->data_unit;
        now->base_register = (uint64_t)which;
        return true;
    case 0x0D: /* def_cfa_register */
        now->base_register = (uint64_t)which;
        return true;
    case 0x10: /* expression */
    case 0x16: /* val_expression */
        skip_block(code);
        return which != FP_REGISTER && which != RETURN_REGISTER;
    default:
        return false;
    }
}

static bool run_one(machine *self, entry *code)
{
    const unsigned byte = (unsigned)take(code, 1), operand = byte & 0x3F;
    switch (byte > 0x3F ? byte - operand : byte) {
    case 0x00: /* nop */
        return true;
    case 0x40: /* advance_loc */
        self->place += operand * self->code_unit;
        return true;
    case 0x02: /* advance_loc1, 2 and 4 */
    case 0x03:
    case 0x04:
        self->place += take(code, byte == 0x04 ? 4 : byte - 1) * self->code_unit;
        return true;
    case 0x80: /* offset */
        note_saved(&self->now, operand, take_leb(code, false) * self->data_unit);
        return true;
    case 0xC0:
        restore(self, operand);
        return true;
    case 0x0A: /* remember_state */
        if (self->remembered_count == MOST_REMEMBERED)
            return false;
        self->remembered[self->remembered_count++] = self->now;
        return true;
    case 0x0B: /* restore_state */
        if (self->remembered_count == 0)
            return false;
        self->now = self->remembered[--self->remembered_count];
        return true;
    case 0x0E: /* def_cfa_offset */
    case 0x13: /* def_cfa_offset_sf */
        self->now.offset =
            byte == 0x0E ? take_leb(code, false) : take_leb(code, true) * self->data_unit;
        return true;
    case 0x0F: /* def_cfa_expression */
        skip_block(code);
        self->now.base_register = UINT64_MAX;
        return true;
    case 0x2E: /* GNU_args_size */
        take_leb(code, false);
        return true;
    default:
        return run_on_register(self, code, byte);
    }
}

static bool run(machine *self, entry *code)
{
    while (code->at < code->length && self->place <= self->target)
        if (!run_one(self, code))
            return false;
    return true;
}

/* Runs the CIE, the common entry on which each function's FDE builds. */
static bool run_common(machine *self, entry *common)
{
    take(common, 4);
    const uint64_t version = take(common, 1);
    char letters[8] = "";
    for (size_t i = 0; (letters[i] = (char)take(common, 1)); i++)
        if (i + 2 == sizeof letters)
            return false;
    self->code_unit = (uint64_t)take_leb(common, false);
    self->data_unit = take_leb(common, true);
    const int64_t return_register =
        version == 1 ? (int64_t)take(common, 1) : take_leb(common, false);
    /* An S marks a signal frame, which this unwinder cannot cross. */
    if (letters[0] != 'z' || letters[strlen(letters) - 1] != 'R' ||
        return_register != RETURN_REGISTER)
        return false;
    skip_block(common);
    common->at--;
    if (take(common, 1) != FOUR_BYTES_FROM_HERE || !run(self, common))
        return false;
    self->first = self->now;
    return true;
}

/* The entry of the last function that starts at or before the address; 0 when there is none. */
static uintptr_t find_entry(uintptr_t index, uintptr_t address)
{
    struct {
        uint8_t version, pointer_encoding, count_encoding, table_encoding;
        uint32_t pointer, count;
    } head;
    if (!index || !tkn_peek(index, &head, sizeof head) ||
        head.pointer_encoding != FOUR_BYTES_FROM_HERE || head.count_encoding != FOUR_BYTES ||
        head.table_encoding != FOUR_BYTES_FROM_INDEX)
        return 0;
    uintptr_t found = 0;
    for (size_t low = 0, high = head.count; low < high;) {
        const size_t middle = (low + high) / 2;
        int32_t pair[2];
        if (!tkn_peek(index + sizeof head + middle * sizeof pair, pair, sizeof pair))
            return 0;
        if (index + (uintptr_t)(intptr_t)pair[0] > address) {
            high = middle;
        } else {
            found = index + (uintptr_t)(intptr_t)pair[1];
            low = middle + 1;
        }
    }
    return found;
}

tkn_step tkn_cfi_step(const tkn_module *module, uintptr_t address)
{
    static entry own,
        common; /* static, since the caller may be a program's thread with a small stack */
    const tkn_step unknown = {TKN_STEP_UNKNOWN};
    const uintptr_t found = find_entry(module->frame_index, address);
    if (!found || !load(&own, found) || !load(&common, own.address - take(&own, 4)))
        return unknown;
    machine self = {.place = own.address + 4 + (uintptr_t)(intptr_t)(int32_t)take(&own, 4),
                    .target = address};
    if (address - self.place >= take(&own, 4) || !run_common(&self, &common))
        return unknown;
    skip_block(&own);
    if (!run(&self, &own))
        return unknown;
    const row *now = &self.now;
    if (now->outermost)
        return (tkn_step){TKN_STEP_OUTERMOST};
    if (!now->return_at || (now->base_register != SP_REGISTER && now->base_register != FP_REGISTER))
        return unknown;
    return (tkn_step){now->base_register == SP_REGISTER ? TKN_STEP_FROM_SP : TKN_STEP_FROM_FP,
                      (int32_t)now->offset, (int32_t)now->return_at, (int32_t)now->fp_at};
}
