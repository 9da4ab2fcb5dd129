/* Opens small files ahead of a program that reads one after another, to spare it the round trips.

   The order may be that of the directory, that of the sorted names, or that in which the files were
   last written or read here.

   No watch hears of a store into a mapping, so a reply is good only as of its own moment. It is used
   only while nothing later is known here: replies are used in their order, and all are dropped at
   any other request, reply or news, at any message that a program may have got, and after a time
   that is short enough for one who polls. */
#include <stdlib.h>
#include <string.h>

#include "viewfs.h"

enum { RUN_BEFORE_OPENING = 2, FILES_MAX = 64, BYTES_MAX = 1 << 20, SKIPPED_MAX = 16 };
static const double GOOD_SECONDS = 0.05;

enum order { AS_BEFORE, AS_LISTED, AS_SORTED, ORDERS };

struct opening {
    struct opening *next;
    struct node *node;
    uint64_t handle, size;
    double answered; /* When, or 0. */
    struct answer answer;
    struct parked *waiting;
};

static struct opening *first, **end = &first, *dropped;
static size_t count, bytes;
static uint64_t last_opened, last_asked; /* Nodes' numbers. */
static uint64_t messages;                /* coherence_count_messages(), when the run began. */
static enum order order;
static unsigned run; /* The opens in a row that have followed the order. */
static bool is_asking;

static bool is_fit(const struct node *node) {
    const struct view_attributes *known = &node->attributes;
    return S_ISREG(known->mode) && known->size <= VIEW_SMALL_FILE && node->is_fresh &&
           (known->traits & (TRAIT_READABLE | TRAIT_SOFTWARE)) == TRAIT_READABLE &&
           !node->is_library && !node->is_retired && !node->unanswered_writes;
}

static struct node *next_in(enum order order, const struct node *node) {
    if (!node || order == AS_BEFORE)
        return node ? node_numbered(node->opened_next) : NULL;
    const struct entry *entry = node->entry;
    struct node *directory = entry ? entry->directory : NULL;
    if (!directory || !directory->is_complete || !directory->listing)
        return NULL;
    const char *name = entry->name;
    for (int skipped = 0; skipped < SKIPPED_MAX; skipped++) {
        if (!(name = listing_name_after(directory->listing, name, order == AS_SORTED)))
            break;
        entry = entry_find(directory, name);
        if (entry && entry->node && S_ISREG(entry->node->attributes.mode))
            return entry->node;
    }
    return NULL;
}

/* What it holds is let go later, since the caller may be in the middle of a record. */
static struct opening *take_first(void) {
    struct opening *opening = first;
    if (!(first = opening->next))
        end = &first;
    count--;
    bytes -= opening->size;
    opening->next = dropped;
    return dropped = opening;
}

static void drop_first(void) {
    tell((struct view_request){.type = REQUEST_CLOSE, .handle = take_first()->handle});
}

void open_ahead_stop(void) {
    if (is_asking)
        return;
    while (first)
        drop_first();
    run = 0;
}

static void take_answer(struct call *call, const struct answer *answer) {
    struct opening *opening = first;
    while (opening && opening->handle != call->request.handle)
        opening = opening->next;
    if (!opening)
        return;
    opening->answered = seconds_now();
    opening->answer = *answer;
    opening->answer.data = duplicate(answer->data, answer->length);
    resume_all(&opening->waiting, kernel_dispatch);
}

void open_ahead_note_reply(const struct call *call) {
    if (call->then != take_answer && first && first->answered)
        open_ahead_stop();
}

static void ask_for_more(const struct node *opened) {
    size_t wanted = smaller(2 * run, FILES_MAX);
    if (run < RUN_BEFORE_OPENING || count > wanted / 2 || bytes > BYTES_MAX / 2)
        return;
    struct node *node = node_numbered(first ? last_asked : opened->number);
    is_asking = true;
    while (count < wanted && bytes < BYTES_MAX && (node = next_in(order, node)) && node != opened &&
           is_fit(node)) {
        struct opening *opening = *end = allocate(sizeof *opening);
        *opening = (struct opening){
            .node = node, .handle = handle_next_number(), .size = node->attributes.size};
        end = &opening->next;
        count++;
        bytes += opening->size;
        node->holds++;
        last_asked = node->number;
        struct view_request request = {
            .type = REQUEST_OPEN, .handle = opening->handle, .flags = FILE_READ | FILE_FIRST_BYTES};
        ask(&(struct operation){.node = node}, NULL, request, NULL, 0, take_answer);
    }
    is_asking = false;
}

void open_ahead_note_open(const struct node *node) {
    struct node *before = node_numbered(last_opened);
    if (before)
        before->opened_next = node->number;
    last_opened = node->number;
}

static bool follows_an_order(const struct node *node) {
    const struct node *before = node_numbered(last_opened);
    for (int tries = 0; before != node && tries < ORDERS; tries++, order = (order + 1) % ORDERS)
        if (next_in(order, before) == node)
            return true;
    return false;
}

static bool is_too_old(void) {
    return first && first->answered && seconds_now() > first->answered + GOOD_SECONDS;
}

static struct opening *opening_of(const struct node *node) {
    struct opening *opening = first;
    while (opening && opening->node != node)
        opening = opening->next;
    return opening;
}

bool open_ahead_takes(const struct operation *operation) {
    struct node *node = operation->node;
    if (!is_fit(node) || node->handles || !(opening_of(node) || follows_an_order(node)))
        return false;
    uint64_t now = run ? coherence_count_messages(operation->header.pid) : 0;
    if (run > 1 && (!now || now != messages || is_too_old()))
        open_ahead_stop();
    messages = now;
    struct opening *opening = opening_of(node);
    while (first != opening)
        drop_first();
    if (opening && !opening->answered) {
        park(&opening->waiting, operation);
        return true;
    }
    if (opening && opening->answer.error)
        return false;
    run += !run || now;
    is_asking = true;
    if (opening)
        files_open_with(operation, take_first()->handle, &opening->answer);
    else
        files_open(operation);
    is_asking = false;
    ask_for_more(node);
    return true;
}

void open_ahead_check(void) {
    if (is_too_old())
        open_ahead_stop();
    for (struct opening *opening; (opening = dropped);) {
        dropped = opening->next;
        resume_all(&opening->waiting, kernel_dispatch);
        node_let_go(opening->node);
        free((void *)opening->answer.data);
        free(opening);
    }
    if (first && first->answered)
        wake_by(first->answered + GOOD_SECONDS);
}
