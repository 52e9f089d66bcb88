/* tkn_tuner_choose: a race among options that the caller launches and checks. */
#include <string.h>

#include "base/clock.h"
#include "base/opts.h"
#include "tune/local_race.h"
#include "tune/tuner.h"

typedef struct chooser {
    tkn_tuner *tuner;
    tkn_trial_device *trial_device;
    tkn_choice choice;
    tkn_entrants entrants;
    tkn_local_race race;
} chooser;

static const char *detail_of(const chooser *self, const char *otherwise)
{
    return self->choice.detail && *self->choice.detail ? self->choice.detail : otherwise;
}

static int launch(void *user, void *stream)
{
    const chooser *self = user;
    return self->choice.launch(self->choice.user, self->race.current, stream);
}

static tkn_status admit(void *user, tkn_text *fault)
{
    const chooser *self = user;
    const int code = self->choice.check(self->choice.user, self->race.current,
                                        self->trial_device->device->stream);
    if (code < 0)
        return TKN_FAIL(TKN_ERROR_CALLBACK, "%s", detail_of(self, "it cannot run"));
    if (code > 0)
        tkn_text_add(fault, detail_of(self, "its check failed"));
    return TKN_OK;
}

static tkn_status search(chooser *self, tkn_mode mode, json_t *key)
{
    tkn_tune_policy *policy = &self->tuner->policy;
    const tkn_choice *choice = &self->choice;
    tkn_device *device = self->trial_device->device;
    const int64_t start_ns = tkn_clock_now_ns();
    TKN_TRY(tkn_tune_policy_allow_trials(policy, key));
    /* The default is long, because options may have to be compiled first. */
    const int64_t deadline_ns = tkn_tune_policy_deadline(policy, 60 * TKN_SECOND);
    for (size_t i = 0; i < choice->count; i++)
        TKN_TRY(tkn_entrants_add(&self->entrants, choice->names[i], NULL, false));
    if (choice->begin && choice->begin(choice->user, device->stream) != 0)
        return TKN_FAIL(TKN_ERROR_CALLBACK, "%s", detail_of(self, "the begin callback failed"));
    self->race = (tkn_local_race){
        .entrants = &self->entrants,
        .mode = mode,
        .l2 = policy->opts.l2,
        .passed = choice->unreferenced ? TKN_CHECK_NONE : TKN_CHECK_PASS,
        .deadline_ns = deadline_ns,
        .user = self,
        .admit = admit,
    };
    const tkn_workload_opts opts = {.size = sizeof opts, .call = launch, .user = self};
    TKN_TRY(tkn_workload_create(device, &opts, &self->race.workload));
    const tkn_status status = tkn_local_race_run(&self->race);
    tkn_workload_close(self->race.workload);
    TKN_TRY(status);
    return tkn_tune_policy_conclude(policy, key, &self->entrants, start_ns, choice->version);
}

static json_t *make_key(const chooser *self, tkn_mode mode)
{
    const tkn_choice *choice = &self->choice;
    json_t *key = tkn_tune_policy_key(&self->tuner->policy, self->trial_device->identity,
                                      choice->problem, 0, mode);
    json_t *names = json_array();
    for (size_t i = 0; i < choice->count; i++)
        json_array_append_new(names, tkn_json_string(choice->names[i]));
    json_object_set_new(json_object_get(key, "options"), "among", names);
    json_object_set_new(json_object_get(key, "versions"), "code", tkn_json_string(choice->version));
    return key;
}

static size_t index_of_winner(const json_t *key, const json_t *stored)
{
    size_t index;
    const json_t *name;
    json_array_foreach (json_object_get(json_object_get(key, "options"), "among"), index, name)
        if (json_equal(name, json_object_get(stored, "winner")))
            return index;
    return SIZE_MAX;
}

static tkn_status choose(chooser *self, void *stream, size_t *winner, char **json)
{
    tkn_tune_policy *policy = &self->tuner->policy;
    tkn_stream_state state = {0};
    if (self->trial_device->device->gpu)
        TKN_TRY(tkn_stream_state_read(stream, &state));
    const tkn_mode mode = policy->opts.mode ? policy->opts.mode
                          : state.graph     ? TKN_MODE_GRAPH
                                            : TKN_MODE_CONTINUOUS;
    json_auto_t *key = make_key(self, mode);
    if (!key)
        return TKN_NO_MEMORY();
    json_auto_t *stored = self->choice.version ? tkn_tune_policy_recall(policy, key) : NULL;
    *winner = index_of_winner(key, stored);
    json_t *result = *winner == SIZE_MAX ? key : stored;
    tkn_status status = result == key ? search(self, mode, key) : TKN_OK;
    if (result == stored)
        tkn_tune_policy_record(policy, stored);
    else if (status == TKN_OK)
        *winner =
            (size_t)(tkn_entrants_leader(&self->entrants, TKN_TIMING_MAIN) - self->entrants.items);
    if (status == TKN_OK && json)
        status = tkn_json_to_malloced(json_incref(result), json);
    tkn_entrants_free(&self->entrants);
    return status;
}

static tkn_status check_choice(const tkn_choice *choice)
{
    if (!choice->problem || !choice->names || !choice->count || !choice->check || !choice->launch)
        return TKN_FAIL(TKN_ERROR_INPUT, "a choice needs a problem, at least one name, a check and "
                                         "a launch function");
    for (size_t i = 0; i < choice->count; i++) {
        if (!choice->names[i])
            return TKN_FAIL(TKN_ERROR_INPUT, "name %zu of the choice is NULL", i);
        for (size_t j = 0; j < i; j++)
            if (strcmp(choice->names[i], choice->names[j]) == 0)
                return TKN_FAIL(TKN_ERROR_INPUT, "two options are named '%s'", choice->names[i]);
    }
    return TKN_OK;
}

tkn_status tkn_tuner_choose(tkn_tuner *tuner, const tkn_choice *choice, void *stream,
                            uint64_t *winner, char **json)
{
    if (!tuner || !winner)
        return TKN_FAIL(TKN_ERROR_INPUT,
                        "tkn_tuner_choose needs a tuner and a place for the winner");
    chooser self = {tuner};
    CUstreamCaptureMode mode;
    TKN_TRY(TKN_OPTS_READ(tkn_choice, choice, &self.choice));
    TKN_TRY(check_choice(&self.choice));
    TKN_TRY(tkn_trial_device_find(tuner->setting.trial_device->ordinal, true, &self.trial_device));
    TKN_TRY(tkn_trial_device_enter(self.trial_device, &mode));
    void *own = tkn_tuner_begin_trials(tuner, self.trial_device);
    const tkn_status status = choose(&self, stream, winner, json);
    tkn_tuner_end_trials(self.trial_device, own);
    tkn_trial_device_leave(self.trial_device, mode);
    return status;
}
