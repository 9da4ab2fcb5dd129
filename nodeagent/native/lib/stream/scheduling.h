/* What nice, ionice, chrt and setarch set, and a program inherits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct scheduling {
    int32_t nice, policy, io_priority, personality;
};

struct scheduling scheduling_read(void);

/* Safe in a vfork child. A priority above the caller's own may be denied, which changes no result.
   Returns false, with errno set, if the personality is denied. */
bool scheduling_apply(const struct scheduling *wanted);
