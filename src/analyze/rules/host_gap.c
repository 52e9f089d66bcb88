#include <ctype.h>
#include <string.h>

#include "analyze/rules/rules.h"

/* Stretches that did the same thing. A name's numbers only tell one instance from the next. */
static uint64_t key_of(const tkn_scene *scene, const tkn_stretch *stretch)
{
    uint64_t key = stretch->doing;
    for (const char *at = tkn_trace_name(scene->trace, stretch->name);
         *at && stretch->doing != TKN_DOING_LOADER; at++)
        key = isdigit((unsigned char)*at) ? key : key * 0x100000001B3U + (unsigned char)*at;
    return key;
}

static const tkn_stretch *stretch_of(const tkn_scene *scene, const tkn_piece *piece)
{
    return piece->cause == TKN_CAUSE_HOST
               ? &scene->stretches.items[scene->moves.items[piece->move].stretch]
               : NULL;
}

/* When no one thing loses enough to be told but together they lose much, they are told as one. */
static tkn_status find_worst(const tkn_scene *scene, uint64_t *worst, bool *together)
{
    tkn_keys ids = {0};
    TKN_VEC(int64_t) sums_ns = {0};
    int64_t most_ns = 0, all_ns = 0;
    tkn_status status = TKN_OK;
    TKN_EACH_STEADY_PIECE (piece, scene) {
        if (status != TKN_OK || piece->claim || !stretch_of(scene, piece))
            continue;
        uint32_t id;
        all_ns += piece->length_ns;
        status = tkn_keys_id(&ids, key_of(scene, stretch_of(scene, piece)), &id);
        if (status == TKN_OK && id >= sums_ns.count)
            status = TKN_VEC_PUSH(&sums_ns, 0);
        if (status == TKN_OK && (sums_ns.items[id] += piece->length_ns) > most_ns) {
            most_ns = sums_ns.items[id];
            *worst = ids.list.items[id];
        }
    }
    *together = (double)most_ns < TKN_IDLE_SHARE * (double)tkn_scene_program_ns(scene) &&
                10 * all_ns > tkn_scene_program_ns(scene);
    tkn_keys_free(&ids);
    TKN_VEC_FREE(&sums_ns);
    return status;
}

static const char *fix_for(const tkn_scene *scene, const tkn_stretch *stretch)
{
    if (stretch->doing == TKN_DOING_LOADER)
        return "Load batches ahead, in other processes: DataLoader(num_workers=N, "
               "pin_memory=True), with more workers if it has some.";
    if (strcmp(tkn_trace_name(scene->trace, stretch->name), TKN_NAME_GC) == 0)
        return "Call gc.freeze() after start-up, or gc.disable() and collect at steps of your "
               "choosing.";
    return "Do this work ahead in another thread or process, move it to the GPU, or launch the "
           "next step before it.";
}

static tkn_status find(tkn_finding *self)
{
    const tkn_scene *scene = self->scene;
    const tkn_stretch *last = NULL;
    uint64_t worst = 0;
    size_t count = 0;
    double length_ns = 0, squares = 0, running_ns = 0, waiting_ns = 0;
    bool together;
    TKN_TRY(find_worst(scene, &worst, &together));
    TKN_EACH_STEADY_PIECE (piece, scene) {
        const tkn_stretch *stretch = stretch_of(scene, piece);
        if (piece->claim || !stretch || (!together && key_of(scene, stretch) != worst))
            continue;
        tkn_claim_piece(self, piece);
        if (stretch == last)
            continue;
        last = stretch;
        count++;
        const double own_ns = (double)(stretch->end_ns - stretch->start_ns);
        length_ns += own_ns;
        squares += own_ns * own_ns;
        running_ns += (double)stretch->running_ns;
        waiting_ns += (double)stretch->waiting_ns;
    }
    if (!last)
        return TKN_OK;
    const tkn_stretch doing = together ? (tkn_stretch){0} : *last;
    tkn_text_addf(&self->evidence, "The host launches nothing for %s at a time, %s%s",
                  tkn_label_time(length_ns / (double)count).text, tkn_scene_rate(scene, count).text,
                  doing.name                        ? ", in "
                  : doing.doing == TKN_DOING_LOADER ? ", in a DataLoader"
                                                    : "");
    tkn_text_add_unnumbered(&self->evidence, tkn_trace_name(scene->trace, doing.name));
    tkn_text_addf(&self->evidence, "%s. The GPU idles for %s of each.",
                  waiting_ns > running_ns ? ", mostly asleep or waiting" : "",
                  tkn_label_time((double)self->lost_ns / (double)count).text);
    tkn_text_add(&self->fix, fix_for(scene, &doing));
    /* Requests come when they will, where a loader takes about as long each time. */
    if (doing.doing == TKN_DOING_UNKNOWN && running_ns <= waiting_ns &&
        squares * (double)count > 1.15 * length_ns * length_ns &&
        scene->study->opts.serving == TKN_SERVING_GUESS)
        tkn_text_add(&self->fix, " If these are a server's waits for requests, say --server yes.");
    self->within = doing.name;
    return TKN_OK;
}

/* A name's stretches all go, also those that the GPU's work happened to hide. */
static void apply(const tkn_finding *finding, tkn_change *change)
{
    const tkn_scene *scene = finding->scene;
    uint64_t key = 0;
    uint32_t stretch = TKN_NO_ROW;
    TKN_EACH_STEADY_PIECE (piece, scene) {
        if (piece->claim != finding->claim || scene->moves.items[piece->move].stretch == stretch)
            continue;
        key = key_of(scene, stretch_of(scene, piece));
        stretch = scene->moves.items[piece->move].stretch;
        for (uint32_t at = stretch_of(scene, piece)->move;
             scene->moves.items[at].stretch == stretch; at = scene->moves.items[at].before)
            change->code_ns[at] = 0;
    }
    for (size_t move = scene->first_move; move < scene->end_move; move++) {
        stretch = scene->moves.items[move].stretch;
        if (stretch != TKN_NO_ROW && key != TKN_DOING_UNKNOWN &&
            key_of(scene, &scene->stretches.items[stretch]) == key)
            change->code_ns[move] = 0;
    }
}

const tkn_rule tkn_rule_host_gap = {"host-gap", TKN_IDLE_SHARE, find, apply, .repeats = true};
