/* What the files of libdrmaa.so share.

   The library keeps templates and the session's jobs. For all else it runs the client as
   `bpspool-drmaa`, and spooler/dialects/gridengine/drmaa.py answers. So the waiting through a
   restart is the client's, and whatever ends the client leaves the host process alive. */
#pragma once
#include <stdbool.h>
#include <time.h>

#include "drmaa.h"

#define ERROR error, error_size

/* Texts, each with a NUL after it. Requests, answers and the interface's lists all have this form. */
struct drmaa_list {
    char *bytes;
    size_t size, room, read;
    int count;
    bool incomplete; /* Memory ran out, so check this once the list is built. */
};

void list_add(struct drmaa_list *list, const char *format, ...) __attribute__((format(printf, 2, 3)));
void list_add_bytes(struct drmaa_list *list, const char *bytes, size_t size);
/* NULL at the end. */
const char *list_next(struct drmaa_list *list);
long list_next_number(struct drmaa_list *list);
void list_clear(struct drmaa_list *list);
/* Moves the list to the heap, for the caller of the interface to release. */
int list_hand_over(struct drmaa_list *list, struct drmaa_list **into, DRMAA_ERROR);

/* Returns `code`. */
int fail(int code, DRMAA_ERROR, const char *format, ...) __attribute__((format(printf, 4, 5)));
int out_of_memory(DRMAA_ERROR);
int missing_argument(DRMAA_ERROR);

void template_add_to(struct drmaa_list *request, const drmaa_job_template_t *job);

/* When to give up a call: at a time of CLOCK_MONOTONIC, or once a descriptor can be read. */
struct patience {
    const struct timespec *deadline;
    int interruption;
};

/* Replaces the request by its answer, which is empty after a failure. `patience` may be NULL. */
int ask_spooler(struct drmaa_list *list, const struct patience *patience, DRMAA_ERROR);
