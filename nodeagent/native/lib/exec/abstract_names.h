/* Any user may take an abstract name, and it has no file that would tell who has. */
#pragma once
#include "address.h"

/* Whether a user other than this one listens at the abstract address, on this host. */
bool abstract_name_is_foreign(const struct address *address);
