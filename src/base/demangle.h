/* C++ kernel names for people. */
#pragma once

#include <ctype.h>

#include "base/text.h"
#include "base/units.h"

/* The demangled name, or a copy of one that is not mangled. The caller frees it. */
char *tkn_demangle(const char *name);

static inline bool tkn_is_identifier_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

const char *tkn_name_skip_return_type(const char *demangled);

/* Adds a demangled name without its return type and parameters: "ns::scale<float>". */
void tkn_name_add_bare(tkn_text *text, const char *demangled);

/* Adds only the function's own name, with no namespace or template arguments: "scale". */
void tkn_name_add_function(tkn_text *text, const char *demangled);

/* Libraries name many functions just "kernel", which says nothing without its namespace. Given the
 * function's own name within `demangled`, this returns where a useful name starts. */
const char *tkn_name_with_scope(const char *demangled, const char *function, size_t length);

/* The function's name as tkn_name_with_scope gives it, shortened to fit a sentence. */
tkn_label tkn_label_function(const char *demangled);
