/* Tools delete a script as soon as they have its job's id, while `qsub -sync y` still waits. */
#include "replay.h"

#include <string.h>

enum { MAX_ENTRIES = 256 }; /* Later requests are done again. */

static struct entry {
    enum kind kind;
    int result;
    struct bytes request, data;
} entries[MAX_ENTRIES];
static size_t count, next;

/* user_run remembers its own result, and a growing file is read afresh. */
static bool is_kept(enum kind kind) {
    return (kind >= READ && kind <= STAT) || kind == GLOB || kind == CAPTURE;
}

void replay_rewind(void) {
    next = 0;
}

bool replay_recall(enum kind kind, const struct bytes *request, int *result, struct bytes *data) {
    if (!is_kept(kind) || next == count) return false;
    const struct entry *entry = &entries[next];
    if (entry->kind != kind || entry->request.size != request->size ||
        (request->size && memcmp(entry->request.data, request->data, request->size))) {
        count = next; /* This call differs from the first from here on. */
        return false;
    }
    next++;
    *result = entry->result;
    if (entry->data.size) bytes_add(data, entry->data.data, entry->data.size);
    return true;
}

void replay_note(enum kind kind, const struct bytes *request, int result,
                  const struct bytes *data) {
    if (!is_kept(kind) || count == MAX_ENTRIES) return;
    struct entry *entry = &entries[count];
    next = ++count;
    entry->kind = kind, entry->result = result;
    entry->request.size = entry->data.size = 0;
    if (request->size) bytes_add(&entry->request, request->data, request->size);
    if (result >= 0 && data->size) bytes_add(&entry->data, data->data, data->size);
}
