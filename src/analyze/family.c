#include "analyze/family.h"

#include <stdbool.h>
#include <string.h>

#include "base/demangle.h"

const char *const tkn_family_names[TKN_FAMILIES] = {
    "product",   "convolution", "attention", "elementwise", "communication", "normalisation",
    "reduction", "indexing",    "layout",    "copy",        "other",
};

#define COLLECTIVES                                                                      \
    " allreduce|shotallreduce| all reduce| allgather| all gather|reducescatter| reduce " \
    "scatter|alltoall|"                                                                  \
    " all to all| all all |sendrecv| send recv"

/* Rules look at a name as words in lower case, each between spaces: "nchwToNhwc4" is " nchw to nhwc
 * ". A rule fits when the name has one of its `signs` and, if it lists any, one of its `with`. Both
 * are lists between bars. The first rule that fits decides. */
static const struct rule {
    tkn_family family;
    const char *signs, *with;
} rules[] = {
    /* A compiler names a kernel after every operator that it touches, so its kind comes first. */
    {TKN_FAMILY_ELEMENTWISE, " triton poi | triton for fused "},
    {TKN_FAMILY_NORMALISATION, " triton red | triton per ", "norm |softmax"},
    {TKN_FAMILY_REDUCTION, " triton red | triton per | triton spl "},
    {TKN_FAMILY_ATTENTION, " triton tem ", "attention"},
    {TKN_FAMILY_CONVOLUTION, " triton tem ", "convol"},
    {TKN_FAMILY_GEMM, " triton tem "},

    /* These work on one GPU's own data, though their names speak of collectives. */
    {TKN_FAMILY_LAYOUT, " get dispatch layout "},
    {TKN_FAMILY_LAYOUT, COLLECTIVES, " copy in | copy out "},
    {TKN_FAMILY_COMMUNICATION, " nccl| rccl| msccl|nvshmem|rocshmem| deep ep "},
    /* These reduce among one GPU's threads. */
    {TKN_FAMILY_REDUCTION, " block all reduce| block allreduce| warp all reduce| warp allreduce"},
    /* A GEMM with a collective fused into it keeps the tensor cores busy. */
    {TKN_FAMILY_GEMM, COLLECTIVES, "gemm|matmul"},
    {TKN_FAMILY_COMMUNICATION,
     COLLECTIVES "| cross device reduce| quickreduce| multimem |userbuffers| symmetric memory |"
                 " symm mem | hybrid ep | moe a a | moe comm | ep dispatch | ep combine | pplx "},
    {TKN_FAMILY_COMMUNICATION, " intranode | internode ", " dispatch | combine | barrier "},

    {TKN_FAMILY_COPY, " rocclr copy| rocclr fill| memcpy | memset "},
    {TKN_FAMILY_INDEXING, " index elementwise | scatter gather | and cache "},
    {TKN_FAMILY_ELEMENTWISE, "elementwise|pointwise apply| multi tensor apply | rotary | rope "},

    {TKN_FAMILY_ATTENTION,
     "attention| attn |fmha| sdpa | flash fwd| flash bwd| flash attn| mha | mla | batch prefill |"
     " batch decode | single prefill | single decode | bwd kernel dk dv | bwd kernel dq "},
    {TKN_FAMILY_LAYOUT, " nchw to | nhwc to | batched transpose | transpose nchw| transpose cnhw"},
    {TKN_FAMILY_CONVOLUTION,
     " conv |convol|fprop|dgrad|wgrad|winograd|scudnn|hcudnn|icudnn|dcudnn| s cudnn | h cudnn |"
     " i cudnn | implicit gemm | igemm fwd | igemm bwd | igemm wrw | im col | col im | im d col |"
     " col d im | vol col |depthwise| cask cudnn | fft d r c | fft d c r | flip filter | xdlops "
     "bwd |"
     " sp asm conv"},
    {TKN_FAMILY_GEMM,
     "gemm|gemv|matmul| mat mul | mul mat | nvjet | cijk | mm | bmm | addmm | dot |marlin|machete|"
     "kreduce| split k | fused moe kernel | fmoe |syrk |trsm |trmm |symm kernel |"
     " wv split| epilogue impl | matrix mul"},
    {TKN_FAMILY_NORMALISATION,
     "norm |softmax| soft max | bn | rowwise moments | gamma beta | compute internal gradients |"
     " fused params | ln fwd | ln bwd "},
    {TKN_FAMILY_REDUCTION,
     "reduc|pool| scan |cumsum| sort |topk| top k |argmax|argmin| sum |histogram| nll |"
     " cross entropy "},
    {TKN_FAMILY_INDEXING,
     "gather|scatter|embedding| index | indexing | indices | dynamic slice | update slice "},
    {TKN_FAMILY_LAYOUT,
     "transpose|permute| cat array |concat| pad | padding | slice | transform tensor "},
    {TKN_FAMILY_ELEMENTWISE,
     "pointwise| loop | wrapped | broadcast |dropout|relu |gelu |silu |swiglu|sigmoid| tanh |"
     " act and mul |activation|axpy| scal | scale | add | mul | multiply | subtract | divide |"
     " fill | cast | convert | quant | quantize | dequantize | adam| sgd | op tensor | tensor op |"
     " unary | binary | for each | copy "},
};

enum { MOST_LETTERS = 2048 };

/* Of a name that is too long to demangle, about this much is the function and its first argument.
 */
enum { MANGLED_OWN_NAME = 128 };

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static void split_words(const char *name, size_t length, char words[2 * MOST_LETTERS + 3])
{
    size_t used = 1;
    words[0] = ' ';
    for (size_t i = 0; i < length && i < MOST_LETTERS; i++) {
        const bool letter = is_lower(name[i]) || is_upper(name[i]);
        const bool hump =
            is_upper(name[i]) && (is_lower(name[i + 1]) || (i > 0 && is_lower(name[i - 1])));
        if ((!letter || hump) && words[used - 1] != ' ')
            words[used++] = ' ';
        if (letter)
            words[used++] = (char)(name[i] | ('a' - 'A'));
    }
    words[used] = ' ';
    words[used + 1] = '\0';
    /* FBGEMM is a library's name, and most of its kernels are not GEMMs. */
    for (char *at = words; (at = strstr(at, " fbgemm "));)
        memset(at, ' ', strlen(" fbgemm "));
}

static bool has_one(const char *words, const char *signs)
{
    const size_t length = strlen(words);
    for (const char *end;; signs = end + 1) {
        end = strchrnul(signs, '|');
        if (memmem(words, length, signs, (size_t)(end - signs)))
            return true;
        if (!*end)
            return false;
    }
}

static tkn_family apply_rules(const char *words)
{
    for (size_t i = 0; i < TKN_COUNT(rules); i++)
        if (has_one(words, rules[i].signs) && (!rules[i].with || has_one(words, rules[i].with)))
            return rules[i].family;
    return TKN_FAMILY_OTHER;
}

/* Up to the template arguments or the parameters. A bracket that opens a name, as in "(anonymous
 * namespace)::" and "<unnamed>::", is neither. */
static size_t own_name_length(const char *name)
{
    size_t length = 0;
    if (strncmp(name, "_Z", 2) == 0)
        return strnlen(name, MANGLED_OWN_NAME);
    while (name[length] &&
           !(strchr("<(", name[length]) && length > 0 && !strchr(": ", name[length - 1])))
        length++;
    return length;
}

tkn_family tkn_family_of(const char *name)
{
    char words[2 * MOST_LETTERS + 3];
    name = tkn_name_skip_return_type(name);
    const size_t own = own_name_length(name);
    split_words(name, own, words);
    /* cuBLAS finishes a dot product in a kernel whose name speaks only of reducing. */
    if (strstr(words, " reduce block kernel ") && strstr(name, "cublas"))
        return TKN_FAMILY_GEMM;
    const tkn_family family = apply_rules(words);
    if (family != TKN_FAMILY_OTHER || name[own] != '<')
        return family;
    /* Libraries run everything through one template, such as cutlass::Kernel. Its first argument
     * names the work; the types after that would only mislead. */
    const char *argument = name + own + 1;
    argument += strspn(argument, "0123456789, ");
    const bool libraries = has_one(words, "cutlass| ck | cublas| cudnn| xmma ");
    split_words(argument, own_name_length(argument), words);
    const tkn_family of_argument = apply_rules(words);
    if (of_argument != TKN_FAMILY_OTHER || !libraries)
        return of_argument;
    split_words(argument, strlen(argument), words);
    return apply_rules(words);
}
