/* What kind of work a kernel does, as far as its name tells. */
#pragma once

typedef enum tkn_family {
    TKN_FAMILY_GEMM,
    TKN_FAMILY_CONVOLUTION,
    TKN_FAMILY_ATTENTION,
    TKN_FAMILY_ELEMENTWISE,
    TKN_FAMILY_COMMUNICATION,
    TKN_FAMILY_NORMALISATION, /* softmax too */
    TKN_FAMILY_REDUCTION,     /* pooling, scans and sorts too */
    TKN_FAMILY_INDEXING,      /* gathers, scatters and embeddings */
    TKN_FAMILY_LAYOUT,        /* transposes, concatenation and padding */
    TKN_FAMILY_COPY,          /* copies and memsets, and the kernels that runtimes use for them */
    TKN_FAMILY_OTHER,
    TKN_FAMILIES,
} tkn_family;

extern const char *const tkn_family_names[TKN_FAMILIES];

/* Takes a demangled name, or one that would not demangle. */
tkn_family tkn_family_of(const char *name);
