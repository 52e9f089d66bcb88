#include "ops/param/names.h"

#include <string.h>

/* `functions` and `modules`: PyTorch's names, each followed by a space. */
#include "ops/param/names.inc"

static const char whole_names[] = "pytorch.model.alex_net pytorch.model.resnet " TKN_EMBEDDING " ";

/* A prefix stands before any that starts it. python/truekern/param/operators.py has the same. */
static const struct family {
    const char *prefix, *names;
} families[] = {
    {"torch.nn.functional.", functions},
    {"torch.nn.", modules},
    {"torch.linalg.", functions},
    {"torch.fft.", functions},
    {"torch.special.", functions},
    {"torch.Tensor.", functions},
    {"torch.", functions},
    {"aten::", functions},
    {"", whole_names},
};

typedef struct match {
    const char *name;
    int length, distance; /* -1 for the word itself */
} match;

static match find_nearest(const char *word, const char *names)
{
    const bool has_in_place = names == functions;
    match best = {.distance = TKN_UNLIKE};
    for (size_t length; *names; names += length + 1) {
        length = strcspn(names, " ");
        /* A final underscore is a function's in-place form. */
        if (strncmp(word, names, length) == 0 &&
            (!word[length] || (has_in_place && strcmp(word + length, "_") == 0)))
            return (match){.distance = -1};
        const int distance = tkn_word_distance(word, names, length);
        if (distance < best.distance || (best.name && distance == best.distance && *names == *word))
            best = (match){names, (int)length, distance};
    }
    return best;
}

tkn_status tkn_operator_name_check(const tkn_param_reader *reader, const char *name)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    const struct family *family = families;
    while (strncmp(name, family->prefix, strlen(family->prefix)) != 0)
        family++;
    const char *word = name + strlen(family->prefix);
    const bool is_word = *family->prefix && *word && !word[strspn(word, letters)];
    /* Traces are full of private operators, which change with every release. */
    if (is_word && *word == '_')
        return TKN_OK;
    const match nearest = find_nearest(word, family->names);
    if (nearest.distance < 0)
        return TKN_OK;
    if (nearest.name)
        return TKN_REFUSE(reader, "unknown operator '%s'; did you mean %s%.*s?", name,
                          family->prefix, nearest.length, nearest.name);
    if (!is_word)
        return TKN_REFUSE(reader,
                          "unknown operator '%.200s'; a name is torch.NAME, torch.nn.NAME, "
                          "torch.nn.functional.NAME, aten::NAME, pytorch.model.alex_net, "
                          "pytorch.model.resnet or " TKN_EMBEDDING,
                          name);
    tkn_param_reader_warn(reader, TKN_WARN_UNKNOWN_OPERATOR,
                          "%.200s is no operator of PyTorch " NAMES_VERSION
                          ", so it will run only if your PyTorch has it",
                          name);
    return TKN_OK;
}
