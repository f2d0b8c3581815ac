/* Reads an object's .eh_frame: for one address of code, where the caller's registers are.
 *
 * Only what a call needs is followed: the return address, and the registers that compilers base a frame on. A table
 * that is damaged, or that uses something rarer, ends the stack there. */
#include "unwind.h"

#define LONGEST_ENTRY (1 << 20)
#define MOST_REMEMBERED 8
#define SORTED_INDEX 0x3b031b01 /* version 1, with a count and pairs of offsets that are all of 4 bytes */

enum operation { /* DW_CFA_ */
                 NOP,
                 SET_LOC,
                 ADVANCE_LOC1,
                 ADVANCE_LOC2,
                 ADVANCE_LOC4,
                 OFFSET_EXTENDED,
                 RESTORE_EXTENDED,
                 UNDEFINED,
                 SAME_VALUE,
                 REGISTER,
                 REMEMBER_STATE,
                 RESTORE_STATE,
                 DEF_CFA,
                 DEF_CFA_REGISTER,
                 DEF_CFA_OFFSET,
                 DEF_CFA_EXPRESSION,
                 EXPRESSION,
                 OFFSET_EXTENDED_SF,
                 DEF_CFA_SF,
                 DEF_CFA_OFFSET_SF,
                 GNU_ARGS_SIZE = 0x2e,
                 ADVANCE_LOC = 0x40,
                 OFFSET = 0x80,
                 RESTORE = 0xc0, /* these have an operand in their low six bits */
};
enum { OP_DEREF = 0x06, OP_BREG0 = 0x70, OP_BREG31 = 0x8f };
enum { ENCODING_FORMAT = 0x0f, ENCODING_BASE = 0x70, ENCODING_RELATIVE = 0x10 };

/* After a read that fails, every read gives 0. */
struct reader {
    uintptr_t at, end;
    int failed;
};

/* What the functions of one compiler have in common: a CIE. */
struct common {
    uint64_t code_unit, data_unit;
    uint8_t encoding, has_extras, is_signal;
    struct reader program;
};

static uint64_t fail(struct reader *reader) { return reader->failed = 1, 0; }

static uint64_t take(struct reader *reader, size_t size) {
    uint64_t value = 0;
    if (reader->failed || reader->at + size > reader->end || !read_memory(reader->at, &value, size))
        return fail(reader);
    reader->at += size;
    return value;
}

/* A number in LEB128. A negative one wraps around, like all the arithmetic here. */
static uint64_t take_varying(struct reader *reader, int is_signed) {
    uint64_t value = 0;
    for (int shift = 0; shift < 57;) {
        uint64_t byte = take(reader, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
        if (!(byte & 0x80)) return is_signed && byte & 0x40 ? value | ~0ull << shift : value;
    }
    return fail(reader);
}

static uint64_t take_unsigned(struct reader *reader) { return take_varying(reader, 0); }
static uint64_t take_signed(struct reader *reader) { return take_varying(reader, 1); }

static uintptr_t take_address(struct reader *reader, uint8_t encoding) {
    uintptr_t base = (encoding & ENCODING_BASE) == ENCODING_RELATIVE ? reader->at : 0;
    if (!base && encoding & ENCODING_BASE) return fail(reader);
    switch (encoding & ENCODING_FORMAT) {
    case 0x00:
    case 0x04:
    case 0x0c:
        return base + take(reader, 8);
    case 0x03:
        return base + take(reader, 4);
    case 0x0b:
        return base + (uintptr_t)(int32_t)take(reader, 4);
    default:
        return fail(reader);
    }
}

/* The next `size` bytes, as a reader of their own. */
static struct reader take_block(struct reader *reader, uint64_t size) {
    if (size > LONGEST_ENTRY || reader->at + size > reader->end) size = fail(reader);
    reader->at += size;
    return (struct reader){reader->at - size, reader->at, reader->failed};
}

static struct reader entry_at(uintptr_t address) {
    struct reader reader = {address, UINTPTR_MAX};
    return take_block(&reader, take(&reader, 4));
}

/* The entry of the last function that starts at or before `code`: an FDE. 0 if there is none. */
static uintptr_t find_entry(uintptr_t index, uintptr_t code) {
    uint32_t header[3];
    int32_t pair[2];
    uintptr_t found = 0;
    if (!read_memory(index, header, sizeof header) || header[0] != SORTED_INDEX) return 0;
    for (size_t low = 0, high = header[2]; low < high;) {
        size_t middle = (low + high) / 2;
        if (!read_memory(index + sizeof header + middle * sizeof pair, pair, sizeof pair)) return 0;
        if (index + (uintptr_t)pair[0] > code) high = middle;
        else low = middle + 1, found = index + (uintptr_t)pair[1];
    }
    return found;
}

static int read_common(uintptr_t address, struct common *common) {
    struct reader reader = entry_at(address);
    if (take(&reader, 4)) return 0;
    uint64_t version = take(&reader, 1);
    struct reader letters = reader;
    while (take(&reader, 1)) continue;
    *common = (struct common){.code_unit = take_unsigned(&reader)};
    common->data_unit = take_signed(&reader);
    uint64_t return_column = take(&reader, 1), letter = take(&letters, 1);
    if ((version != 1 && version != 3) || return_column != 16 || (letter && letter != 'z')) return 0;
    common->has_extras = letter == 'z';
    struct reader extras = take_block(&reader, common->has_extras ? take_unsigned(&reader) : 0);
    while (letter && (letter = take(&letters, 1))) {
        if (letter == 'R') common->encoding = (uint8_t)take(&extras, 1);
        else if (letter == 'P') take_address(&extras, take(&extras, 1) & ENCODING_FORMAT);
        else if (letter == 'L') take(&extras, 1);
        else if (letter == 'S') common->is_signal = 1;
        else return 0;
    }
    common->program = reader;
    return !reader.failed && !extras.failed;
}

static uint8_t slot_of(uint64_t column) {
    return column == 3    ? SLOT_RBX
           : column == 6  ? SLOT_RBP
           : column == 7  ? SLOT_RSP
           : column == 16 ? SLOT_RIP
                          : SLOT_UNKNOWN;
}

/* An expression that is a register plus an offset, or what is stored there. Realigned frames and signals have these. */
static struct rule take_expression(struct reader *program) {
    struct reader reader = take_block(program, take_unsigned(program));
    uint64_t operation = take(&reader, 1), offset = take_signed(&reader);
    int is_saved = reader.at < reader.end;
    if (operation < OP_BREG0 || operation > OP_BREG31 || (is_saved && take(&reader, 1) != OP_DEREF) ||
        reader.at != reader.end || reader.failed)
        return (struct rule){SLOT_UNKNOWN};
    return (struct rule){slot_of(operation - OP_BREG0), (uint8_t)is_saved, (int32_t)offset};
}

/* The rule that an operation gives a register. */
static struct rule take_rule(struct reader *program, int operation, uint8_t slot, const struct common *common,
                             const struct frame_rules *initial) {
    switch (operation) {
    case OFFSET:
    case OFFSET_EXTENDED:
        return (struct rule){SLOT_CFA, 1, (int32_t)(take_unsigned(program) * common->data_unit)};
    case OFFSET_EXTENDED_SF:
        return (struct rule){SLOT_CFA, 1, (int32_t)(take_signed(program) * common->data_unit)};
    case RESTORE:
    case RESTORE_EXTENDED:
        return slot < SLOT_RSP ? initial->saved[slot] : (struct rule){SLOT_UNKNOWN};
    case SAME_VALUE:
        return (struct rule){slot};
    case REGISTER:
        return (struct rule){slot_of(take_unsigned(program))};
    case UNDEFINED:
        return (struct rule){SLOT_UNKNOWN};
    case EXPRESSION: {
        struct rule address = take_expression(program);
        return (struct rule){address.is_saved ? SLOT_UNKNOWN : address.base, 1, address.offset};
    }
    default:
        return fail(program), (struct rule){SLOT_UNKNOWN};
    }
}

/* Runs a program until it has passed `distance` bytes of its function. */
static int run(struct reader program, const struct common *common, uint64_t distance, struct frame_rules *rules) {
    static struct frame_rules remembered[MOST_REMEMBERED];
    const struct frame_rules initial = *rules;
    int depth = 0;
    for (uint64_t passed = 0; program.at < program.end && !program.failed && passed <= distance;) {
        int byte = (int)take(&program, 1), operation = byte & 0xc0 ? byte & 0xc0 : byte;
        switch (operation) {
        case NOP:
            break;
        case GNU_ARGS_SIZE:
            take_unsigned(&program);
            break;
        case ADVANCE_LOC:
            passed += (uint64_t)(byte & 0x3f) * common->code_unit;
            break;
        case ADVANCE_LOC1:
        case ADVANCE_LOC2:
        case ADVANCE_LOC4:
            passed += take(&program, 1u << (operation - ADVANCE_LOC1)) * common->code_unit;
            break;
        case REMEMBER_STATE:
            if (depth == MOST_REMEMBERED) return 0;
            remembered[depth++] = *rules;
            break;
        case RESTORE_STATE:
            if (!depth) return 0;
            *rules = remembered[--depth];
            break;
        case DEF_CFA:
        case DEF_CFA_SF:
            rules->cfa = (struct rule){slot_of(take_unsigned(&program))};
            rules->cfa.offset =
                (int32_t)(operation == DEF_CFA ? take_unsigned(&program) : take_signed(&program) * common->data_unit);
            break;
        case DEF_CFA_REGISTER:
            rules->cfa.base = slot_of(take_unsigned(&program)), rules->cfa.is_saved = 0;
            break;
        case DEF_CFA_OFFSET:
            rules->cfa.offset = (int32_t)take_unsigned(&program);
            break;
        case DEF_CFA_OFFSET_SF:
            rules->cfa.offset = (int32_t)(take_signed(&program) * common->data_unit);
            break;
        case DEF_CFA_EXPRESSION:
            rules->cfa = take_expression(&program);
            break;
        default: {
            uint8_t slot = slot_of(byte & 0xc0 ? (uint64_t)(byte & 0x3f) : take_unsigned(&program));
            struct rule rule = take_rule(&program, operation, slot, common, &initial);
            if (slot < SLOT_RSP) rules->saved[slot] = rule;
        }
        }
    }
    return !program.failed;
}

int frame_rules_at(const struct object *object, uintptr_t code, struct frame_rules *into) {
    struct reader entry = entry_at(find_entry(object->index, code));
    uintptr_t here = entry.at, back = take(&entry, 4);
    struct common common;
    if (!back || !read_common(here - back, &common)) return 0;
    uint64_t distance = code - take_address(&entry, common.encoding);
    if (distance >= take_address(&entry, common.encoding & ENCODING_FORMAT)) return 0;
    if (common.has_extras) take_block(&entry, take_unsigned(&entry));
    *into = (struct frame_rules){{{SLOT_RBX}, {SLOT_RBP}, {SLOT_UNKNOWN}}, {SLOT_UNKNOWN}, common.is_signal};
    return run(common.program, &common, UINT64_MAX, into) && run(entry, &common, distance, into);
}
