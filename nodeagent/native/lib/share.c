#include "share.h"

#include <string.h>

#include "arming.h"
#include "channel.h"

static const char DEVICES[] = "CUDA_VISIBLE_DEVICES=";

char **share_apply(char **environment, const char *entry) {
    size_t count = vector_length(environment), name = strcspn(entry, "=") + 1, at = 0;
    char **copy = reallocate(NULL, (count + 2) * sizeof *copy);
    memcpy(copy, environment, count * sizeof *copy);
    copy[count] = copy[count + 1] = NULL;
    while (copy[at] && strncmp(copy[at], entry, name) != 0)
        at++;
    if (!copy[at] || strncmp(entry, DEVICES, strlen(DEVICES)) == 0)
        copy[at] = (char *)entry;
    return copy;
}
