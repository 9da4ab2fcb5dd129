/* Stands in for mount points, which the master may lack, and which the viewer must not wait for. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "identity.h"
#include "lens.h"
#include "view.h"

static char **landmarks;
static atomic_bool built;

void landmarks_load(void) {
    for (landmarks = environ; *landmarks && strcmp(*landmarks, VIEW_LANDMARKS) != 0;)
        landmarks++;
    landmarks += *landmarks != NULL;
}

void landmarks_end_building(void) { built = true; }

bool landmarks_stand_in(const char *path, bool master_lacks_it, struct stat *status) {
    for (char **entry = landmarks; *entry; entry++) {
        struct view_part part = view_part_of(*entry);
        if (!path_within(part.path, path))
            continue;
        bool exact = strcmp(part.path, path) == 0;
        if (!built || (!part.is_served && (exact || master_lacks_it))) {
            mode_t type = exact && !part.is_directory ? S_IFREG : S_IFDIR;
            *status = (struct stat){.st_mode = type | 0755, .st_nlink = 1, .st_ino = 1};
            return true;
        }
    }
    return false;
}
