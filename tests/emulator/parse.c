/* One kernel's PTX into instructions. It takes what nvcc writes for fovea, and refuses the rest by name. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "ptx.h"

#define MOST_NAMES 2048
#define MOST_CONSTANTS 2048
#define BLANKS " \t\n"
#define SEPARATORS BLANKS ",{}[]|"

/* Without their types, vector lengths and wgmma's shape. */
// clang-format off
static const struct { const char *name; operation operation; int detail; } opcodes[] = {
    {"mov", MOVE, 0}, {"cvta.to.global", MOVE, 0}, {"cvta.global", MOVE, 0}, {"cvta.param", PARAMETER_ADDRESS, 0},
    {"add", ADD, 0}, {"add.rn", ADD, 0}, {"sub", SUBTRACT, 0}, {"mul", MULTIPLY, 0}, {"mul.rn", MULTIPLY, 0},
    {"mul.lo", MULTIPLY, 0}, {"mul.hi", MULTIPLY_HIGH, 0}, {"mul.wide", MULTIPLY_WIDE, 0}, {"mad.lo", MULTIPLY_ADD, 0},
    {"mad.wide", MULTIPLY_ADD_WIDE, 0}, {"fma.rn", MULTIPLY_ADD, 0}, {"div", DIVIDE, 0}, {"div.rn", DIVIDE, 0},
    {"rem", REMAINDER, 0}, {"min.NaN", MINIMUM, true}, {"max.NaN", MAXIMUM, true}, {"min", MINIMUM, 0}, {"max", MAXIMUM, 0}, {"neg", NEGATE, 0}, {"abs", ABSOLUTE, 0},
    {"and", AND, 0}, {"or", OR, 0}, {"xor", XOR, 0}, {"not", NOT, 0}, {"shl", SHIFT_LEFT, 0}, {"shr", SHIFT_RIGHT, 0},
    {"bfi", INSERT_BITS, 0}, {"bfe", EXTRACT_BITS, 0}, {"selp", SELECT, 0}, {"copysign", COPY_SIGN, 0},
    {"ex2.approx", EXP2, 0}, {"ex2.approx.ftz", EXP2, 0}, {"tanh.approx", TANH, 0}, {"rcp.approx.ftz", RECIPROCAL, 0},
    {"rcp.rn", RECIPROCAL, 0}, {"rsqrt.approx", RECIPROCAL_ROOT, 0}, {"cvt", CONVERT, 0}, {"cvt.rn", CONVERT, 0},
    {"cvt.rpi", CEILING, 0}, {"cvt.rzi", TRUNCATE, 0},
    {"setp.lt", COMPARE, LESS}, {"setp.le", COMPARE, LESS | EQUAL}, {"setp.eq", COMPARE, EQUAL},
    {"setp.ne", COMPARE, LESS | GREATER}, {"setp.ge", COMPARE, GREATER | EQUAL}, {"setp.gt", COMPARE, GREATER},
    {"setp.ltu", COMPARE, LESS | UNORDERED}, {"setp.leu", COMPARE, ~GREATER}, {"setp.equ", COMPARE, EQUAL | UNORDERED},
    {"setp.neu", COMPARE, ~EQUAL}, {"setp.geu", COMPARE, ~LESS}, {"setp.gtu", COMPARE, GREATER | UNORDERED},
    {"bra", BRANCH, 0}, {"bra.uni", BRANCH, 0}, {"ret", EXIT, 0},
    {"ld.global", LOAD, GLOBAL}, {"ld.global.nc", LOAD, GLOBAL}, {"ld.shared", LOAD, SHARED}, {"ld.param", LOAD, PARAMETER},
    {"ld.relaxed.gpu.global", POLL, GLOBAL}, {"st.global", STORE, GLOBAL}, {"st.relaxed.gpu.global", STORE, GLOBAL},
    {"st.shared", STORE, SHARED}, {"cp.async.cg.shared.global", COPY, 0}, {"cp.async.commit_group", COMMIT_COPIES, 0},
    {"cp.async.wait_group", AWAIT_COPIES, 0},
    {"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", COPY_BULK, 0},
    {"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint", COPY_BULK, 0},
    {"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes", COPY_BOX, 0},
    {"mbarrier.init.shared", MBARRIER_INIT, 0}, {"mbarrier.try_wait.parity.shared", MBARRIER_TEST, 0},
    {"mbarrier.arrive.shared", MBARRIER_ARRIVE, false}, {"mbarrier.arrive.expect_tx.shared", MBARRIER_ARRIVE, true},
    {"bar.sync", BARRIER, true}, {"bar.arrive", BARRIER, false}, {"bar.warp.sync", SYNC_WARP, 0},
    {"shfl.sync.bfly", SHUFFLE_XOR, 0}, {"shfl.sync.idx", SHUFFLE, 0}, {"vote.sync.all", VOTE, true}, {"vote.sync.any", VOTE, false},
    {"elect.sync", ELECT, 0},
    {"ldmatrix.sync.aligned.m8n8.x4.shared", LOAD_MATRICES, false}, {"ldmatrix.sync.aligned.m8n8.x4.trans.shared", LOAD_MATRICES, true},
    {"mma.sync.aligned.m16n8k8.row.col", MMA, 8}, {"mma.sync.aligned.m16n8k16.row.col", MMA, 16},
    {"wgmma.mma_async.sync.aligned", WGMMA, 0}, {"wgmma.fence.sync.aligned", SYNC_WARP, 0},
    {"wgmma.commit_group.sync.aligned", SYNC_WARP, 0}, {"wgmma.wait_group.sync.aligned", SYNC_WARP, 0},
    {"setmaxnreg.dec.sync.aligned", SYNC_WARP, 0}, {"setmaxnreg.inc.sync.aligned", SYNC_WARP, 0},
    {"fence.proxy.async.shared::cta", NOTHING, 0}, {"griddepcontrol.launch_dependents", NOTHING, 0},
    {"griddepcontrol.wait", NOTHING, 0}, {"prefetch.global.L2", NOTHING, 0}, {"prefetch.tensormap", NOTHING, 0},
    {"createpolicy.fractional.L2::evict_first", NOTHING, 0}};

static const struct { const char *name; type type; } types[] = {
    {"u8", U8}, {"u16", U16}, {"b16", U16}, {"u32", U32}, {"b32", U32}, {"u64", U64}, {"b64", U64}, {"s16", S16},
    {"s32", S32}, {"s64", S64}, {"f16", F16}, {"f16x2", F16X2}, {"f32", F32}, {"pred", PREDICATE}};

static const char *const specials[SPECIAL_COUNT] = {"_", "%tid.x", "%ntid.x", "%ctaid.x", "%ctaid.y", "%nctaid.x", "%nctaid.y"};
// clang-format on

typedef struct word {
    const char *text;
    size_t length;
} word;

typedef struct name {
    word word;
    int value;
    int stride; /* between the registers of a numbered family, such as %r<90>; otherwise 0 */
} name;

typedef struct names {
    name all[MOST_NAMES];
    int count;
} names;

typedef struct parser {
    kernel *kernel;
    names symbols, labels;
    uint64_t constants[MOST_CONSTANTS];
    int constant_count, code_count, operand_count;
} parser;

static word next_word(const char **at, const char *separators) {
    *at += strspn(*at, separators);
    word found = {*at, 0};
    while (**at && **at != ';' && !strchr(separators, **at))
        ++*at;
    found.length = (size_t)(*at - found.text);
    return found;
}

static bool is(word w, const char *text) {
    return strncmp(w.text, text, w.length) == 0 && !text[w.length];
}

static void define(names *in, word w, int value, int stride) {
    if (in->count == MOST_NAMES)
        die("too many names");
    in->all[in->count++] = (name){w, value, stride};
}

static const name *find(const names *in, word w) {
    for (const name *n = in->all; n < in->all + in->count; n++)
        if ((n->stride ? w.length > n->word.length && isdigit(w.text[n->word.length])
                       : w.length == n->word.length) &&
            memcmp(w.text, n->word.text, n->word.length) == 0)
            return n;
    return NULL;
}

static int constant(parser *p, uint64_t value) {
    int index = 0;
    while (index < p->constant_count && p->constants[index] != value)
        index++;
    if (index == MOST_CONSTANTS)
        die("too many constants");
    p->constants[index] = value;
    p->constant_count = FV_MAX(p->constant_count, index + 1);
    return -2 * (index + 1);
}

static int resolve(parser *p, word w) {
    if (isdigit(*w.text) || *w.text == '-')
        return constant(p, w.text[1] == 'f' ? strtoull(w.text + 2, NULL, 16) : strtoull(w.text, NULL, 0));
    if (is(w, "shared_memory"))
        return constant(p, FIRST_SHARED_BYTE + p->kernel->static_bytes);
    const name *n = find(&p->symbols, w);
    if (!n)
        die("%s uses %.*s, which is not emulated", p->kernel->name, (int)w.length, w.text);
    return n->value + (n->stride ? n->stride * (int)strtol(w.text + n->word.length, NULL, 10) : 0);
}

/* A name that an inner scope declares again keeps its register. */
static void declare_registers(parser *p, const char *at) {
    const word kind = next_word(&at, BLANKS);
    const int stride = memcmp(kind.text + kind.length - 2, "64", 2) == 0 ? 2 : 1;
    for (word w; (w = next_word(&at, BLANKS ",<")).length;) {
        const bool numbered = *at == '<';
        if (numbered || !find(&p->symbols, w)) {
            define(&p->symbols, w, p->kernel->register_count, numbered ? stride : 0);
            p->kernel->register_count += stride * (numbered ? (int)strtol(at + 1, NULL, 10) : 1);
        }
        if (numbered)
            return;
    }
}

/* ".align N .b8 NAME[BYTES]" */
static int declare_bytes(parser *p, const char *at, int address) {
    at = strstr(at, ".b8") + strlen(".b8");
    define(&p->symbols, next_word(&at, SEPARATORS), constant(p, (uint64_t)address), 0);
    return (int)strtol(at + 1, NULL, 10);
}

static void decode(const parser *p, word opcode, instruction *to) {
    char bare[128] = "";
    int type_count = 0;
    for (const char *at = opcode.text; at < opcode.text + opcode.length;) {
        const word part = next_word(&at, BLANKS ".");
        size_t t = 0;
        while (t < FV_COUNT(types) && !is(part, types[t].name))
            t++;
        if (t < FV_COUNT(types)) {
            to->from = types[t].type;
            to->type = type_count++ ? to->type : to->from;
        } else if (strncmp(part.text, "m64n", 4) == 0) {
            to->detail = (int)strtol(part.text + 4, NULL, 10);
        } else if (!is(part, "v2") && !is(part, "v4")) {
            snprintf(bare + strlen(bare), sizeof bare - strlen(bare), ".%.*s", (int)part.length, part.text);
        }
    }
    for (size_t i = 0; i < FV_COUNT(opcodes); i++)
        if (strcmp(bare + 1, opcodes[i].name) == 0) {
            to->operation = opcodes[i].operation;
            to->detail |= opcodes[i].detail;
            return;
        }
    die("%s uses %.*s, which is not emulated", p->kernel->name, (int)opcode.length, opcode.text);
}

static void parse_instruction(parser *p, word first, const char *at) {
    instruction *to = &p->kernel->code[p->code_count++];
    *to = (instruction){.operands = p->kernel->operands + p->operand_count, .text = first.text};
    if (*first.text == '@') {
        to->negated = first.text[1] == '!';
        to->guard = resolve(p, (word){first.text + 1 + to->negated, first.length - 1 - to->negated});
        first = next_word(&at, BLANKS);
    }
    decode(p, first, to);
    to->unpacks = at[strspn(at, BLANKS)] == '{';
    to->widens = strncmp(at + strspn(at, BLANKS "{"), "%rd", 3) == 0;
    for (word w; to->operation != BRANCH && (w = next_word(&at, SEPARATORS "+")).length;) {
        if (w.text[-1] == '+') {
            to->offset = (int)strtol(w.text, NULL, 0);
            continue;
        }
        p->kernel->operands[p->operand_count++] = resolve(p, w);
        to->count++;
    }
}

/* Inline assembly repeats its labels, and a branch means the nearest. */
static void link_branch(const parser *p, int index) {
    instruction *branch = &p->kernel->code[index];
    const char *at = strstr(branch->text, "bra");
    next_word(&at, BLANKS);
    const word target = next_word(&at, BLANKS);
    branch->offset = INT32_MAX;
    for (const name *n = p->labels.all; n < p->labels.all + p->labels.count; n++)
        if (n->word.length == target.length && memcmp(n->word.text, target.text, target.length) == 0 &&
            abs(n->value - index) < abs(branch->offset - index))
            branch->offset = n->value;
}

static void parse_body(parser *p, const char *at) {
    kernel *k = p->kernel;
    for (int depth = 1; depth;) {
        at += strspn(at, BLANKS ";");
        if (*at == '{' || *at == '}') {
            depth += *at++ == '{' ? 1 : -1;
            continue;
        }
        const word first = next_word(&at, BLANKS);
        if (*first.text == '/') {
            at = strchr(at, '\n');
            continue;
        }
        if (at[-1] == ':') {
            define(&p->labels, (word){first.text, first.length - 1}, p->code_count, 0);
            continue;
        }
        if (is(first, ".reg"))
            declare_registers(p, at);
        else if (is(first, ".shared"))
            k->static_bytes +=
                (int)fv_round_up(declare_bytes(p, at, FIRST_SHARED_BYTE + k->static_bytes), 128);
        else if (!is(first, ".pragma"))
            parse_instruction(p, first, at);
        at = strchr(at, ';');
    }
}

kernel *parse_kernel(const char *ptx, const char *wanted) {
    char heading[96];
    snprintf(heading, sizeof heading, ".entry %s(", wanted);
    const char *start = strstr(ptx, heading);
    if (!start)
        return NULL;
    const char *end = strstr(start + 1, ".entry");
    const size_t length = end ? (size_t)(end - start) : strlen(start);
    parser *p = allocate(sizeof *p);
    kernel *k = p->kernel = allocate(sizeof *k);
    snprintf(k->name, sizeof k->name, "%s", wanted);
    k->code = allocate(length / 4 * sizeof *k->code);
    k->operands = allocate(length / 2 * sizeof *k->operands);
    k->register_count = 2 * SPECIAL_COUNT;
    for (int i = 0; i < SPECIAL_COUNT; i++)
        define(&p->symbols, (word){specials[i], strlen(specials[i])}, 2 * i, 0);
    k->parameter_bytes = declare_bytes(p, start, 0);
    k->most_threads = (int)strtol(strstr(start, ".maxntid") + strlen(".maxntid"), NULL, 10);
    parse_body(p, strchr(start, '{') + 1);
    for (int i = 0; i < p->code_count; i++)
        if (k->code[i].operation == BRANCH)
            link_branch(p, i);

    k->constants = (lanes *)allocate(2 * MOST_CONSTANTS * sizeof(lanes)) + 2 * MOST_CONSTANTS;
    for (int i = 0; i < p->constant_count; i++)
        EACH_LANE {
            k->constants[-2 * i - 2].u[lane] = (uint32_t)p->constants[i];
            k->constants[-2 * i - 1].u[lane] = (uint32_t)(p->constants[i] >> 32);
        }
    free(p);
    return k;
}

void free_kernel(kernel *parsed) {
    free(parsed->code);
    free(parsed->operands);
    free(parsed->constants - 2 * MOST_CONSTANTS);
    free(parsed);
}
