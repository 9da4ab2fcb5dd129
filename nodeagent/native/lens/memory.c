/* Remembers what the master said: of software until it changes, of a directory for a moment. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lens.h"
#include "software.h"
#include "waiting.h"

enum { SLOTS = 1 << 14, TEXT_MAX = 256 << 10 };
static const double DIRECTORY_SECONDS = 0.1, SOFTWARE_SECONDS = 1;
static const double LEASE_SECONDS = LEASE_NANOSECONDS / 1e9 + 0.02; /* The kernel counts in ticks. */

/* Taken before a question goes out, so that an answer never seems fresher than it is. */
struct stamp {
    double time;
    uint64_t doubts, touches;
    int64_t changes;
};

struct note {
    struct stamp stamp;
    struct facts facts;
    struct text text;
    uint64_t paged_version;
    int64_t anchored; /* The changes + 1 when software below it was watched, and so its name too. */
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct note *notes[SLOTS]; /* A new note displaces whichever has its slot. */
static struct stamp present, last_count;
static double leased_until, stale_until;

static struct note **slot_of(const char *path, size_t length) {
    return &notes[software_digest(0, path, length) % SLOTS];
}

static struct note *find(const char *path) {
    struct note *note = *slot_of(path, strlen(path));
    return note && strcmp(note->path, path) == 0 ? note : NULL;
}

static struct stamp stamp_now(void) {
    present.time = monotonic_seconds();
    return present;
}

/* Lets go of the lock meanwhile. */
static void count_changes(void) {
    struct stamp now = stamp_now();
    if (now.doubts == last_count.doubts && now.touches == last_count.touches &&
        now.time < last_count.time + SOFTWARE_SECONDS)
        return;
    int64_t changes;
    pthread_mutex_unlock(&lock);
    int error = master_ask(ASIDE_CHANGES, "/", NULL, &changes);
    pthread_mutex_lock(&lock);
    if (!error && changes > present.changes) {
        present.changes = changes;
        stale_until = leased_until;
    }
    if (!error)
        last_count = now;
}

static struct note *recall(const char *path) {
    struct note *note = find(path);
    if (note && note->facts.watched) {
        count_changes();
        note = find(path);
    }
    if (!note || note->facts.watched)
        return note && note->stamp.changes == present.changes ? note : NULL;
    bool fresh = note->stamp.doubts == present.doubts &&
                 monotonic_seconds() < note->stamp.time + DIRECTORY_SECONDS;
    return fresh && S_ISDIR(note->facts.status.st_mode) ? note : NULL;
}

static void anchor_above(const char *path, int64_t changes) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        size_t length = slash - path;
        struct note *note = *slot_of(path, length);
        if (note && strncmp(note->path, path, length) == 0 && !note->path[length])
            note->anchored = changes + 1;
    }
}

static void keep(const char *path, const struct facts *facts, struct stamp stamp) {
    struct note **slot = slot_of(path, strlen(path)), *old = *slot;
    struct note *note = malloc(sizeof *note + strlen(path) + 1);
    if (note) {
        *note = (struct note){.stamp = stamp, .facts = *facts};
        note->paged_version = find(path) ? old->paged_version : 0;
        note->anchored = find(path) ? old->anchored : 0;
        note->stamp.time = stamp.touches == present.touches ? stamp.time : 0;
        strcpy(note->path, path);
    }
    if (old)
        free(old->text.bytes);
    free(old);
    *slot = note;
    if (facts->watched)
        anchor_above(path, stamp.changes);
}

struct facts memory_facts(const char *path) {
    pthread_mutex_lock(&lock);
    struct note *note = recall(path);
    struct facts facts = note ? note->facts : (struct facts){0};
    if (!note) {
        struct stamp stamp = stamp_now();
        pthread_mutex_unlock(&lock);
        facts = master_facts(path);
        pthread_mutex_lock(&lock);
        keep(path, &facts, stamp);
    }
    pthread_mutex_unlock(&lock);
    return facts;
}

static struct text copy_of(struct text text) {
    char *bytes = text.bytes ? malloc(text.length + 1) : NULL;
    return (struct text){bytes ? memcpy(bytes, text.bytes, text.length + 1) : NULL, text.length};
}

int memory_text(const char *path, struct text *text) {
    *text = (struct text){0};
    struct facts facts = memory_facts(path);
    if (facts.error)
        return facts.error;
    pthread_mutex_lock(&lock);
    struct note *note = facts.watched ? recall(path) : NULL;
    if (note)
        *text = copy_of(note->text);
    int64_t changes = present.changes;
    pthread_mutex_unlock(&lock);
    if (text->bytes)
        return 0;
    int error = master_text(path, &facts, text);
    pthread_mutex_lock(&lock);
    note = error || !facts.watched || text->length > TEXT_MAX ? NULL : find(path);
    if (note && !note->text.bytes && note->stamp.changes == changes)
        note->text = copy_of(*text);
    pthread_mutex_unlock(&lock);
    return error;
}

bool memory_was_watched(const char *path) {
    pthread_mutex_lock(&lock);
    struct note *note = find(path);
    bool watched = note && (note->facts.watched || note->facts.nodes_own);
    pthread_mutex_unlock(&lock);
    return watched;
}

enum lease memory_lease(const char *path, const struct facts *facts) {
    pthread_mutex_lock(&lock);
    struct note *note = facts->error ? NULL : find(path);
    enum lease lease = LEASE_NONE;
    if (note && note->stamp.changes == present.changes && note->facts.version == facts->version)
        lease = facts->watched                          ? LEASE_ALL
                : note->anchored == present.changes + 1 ? LEASE_NAME
                                                        : LEASE_NONE;
    double now = monotonic_seconds();
    if (now < stale_until + SOFTWARE_SECONDS) /* Or each start in a build would wait. */
        lease = LEASE_NONE;
    if (lease != LEASE_NONE)
        leased_until = now + LEASE_SECONDS;
    pthread_mutex_unlock(&lock);
    return lease;
}

bool memory_reopens(const char *path, uint64_t version) {
    pthread_mutex_lock(&lock);
    struct note *note = find(path);
    bool same = note && version && note->paged_version == version;
    if (note)
        note->paged_version = version;
    pthread_mutex_unlock(&lock);
    return same;
}

void memory_doubt(void) {
    pthread_mutex_lock(&lock);
    present.doubts++;
    pthread_mutex_unlock(&lock);
}

void memory_refresh(void) {
    pthread_mutex_lock(&lock);
    present.doubts++;
    if (monotonic_seconds() < leased_until)
        count_changes();
    double wait = stale_until - monotonic_seconds();
    pthread_mutex_unlock(&lock);
    if (wait > 0)
        usleep(wait * 1e6);
}

static void expire(const char *path, size_t length) {
    struct note *note = *slot_of(path, length);
    if (note)
        note->stamp.time = 0;
}

void memory_touch(const char *path) {
    pthread_mutex_lock(&lock);
    present.touches++;
    present.doubts += !path;
    if (path) {
        expire(path, strlen(path));
        expire(path, strrchr(path, '/') - path);
    }
    pthread_mutex_unlock(&lock);
}
