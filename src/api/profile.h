/* A region of this process, as the public interface hands it out. */
#pragma once

#include <truekern/profile.h>

#include "trace/trace.h"

/* The trace lives as long as the profile. It fails unless the profile has stopped. */
tkn_status tkn_profile_trace(const tkn_profile *profile, const tkn_trace **trace);
