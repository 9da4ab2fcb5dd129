/* Sends requests to the server, and hands its records to those who wait for them.

   A write that bulk.c takes keeps its place among the requests. It is made once all writes before
   it have been answered, and the server then gets it without its bytes. So the order of changes is
   the same either way. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "viewfs.h"

enum { BATCH_BYTES = 128 << 10, BODY_KEPT = 128 };
static const double BATCH_SECONDS = 0.01;

static struct buffer input, output;
static struct table calls;
static uint64_t last_id;
static double send_by;
static struct call *last_queued;
static uint64_t sent_bytes, last_served_write;
static struct call *bulk_writes, **bulk_writes_end = &bulk_writes;
static bool is_writing_bulk;

static unsigned awaited_calls;
static double awaited_since, waited;

/* A write has been answered already, and a lock waits for another program. */
static void count_wait(const struct call *call, int change) {
    int type = call->request.type;
    bool is_awaited = call->operation.header.unique && type != REQUEST_WRITE && type != REQUEST_LOCK;
    if (!is_awaited && type != REQUEST_READ)
        return;
    double now = seconds_now();
    waited += awaited_calls ? now - awaited_since : 0;
    awaited_since = now;
    awaited_calls += change;
}

double server_waited(void) { return waited; }

static void queue(struct view_request *request, const void *data, size_t length) {
    request->length = sizeof *request + length;
    if (!buffer_length(&output))
        send_by = seconds_now() + BATCH_SECONDS;
    buffer_add(&output, request, sizeof *request);
    buffer_add(&output, data, length);
    last_queued = NULL;
}

void tell(struct view_request request) { queue(&request, NULL, 0); }

void server_hurry(void) { send_by = 0; }

static void read_from_server(struct call *call, bool is_done) {
    (void)is_done;
    queue(&call->request, NULL, 0);
    server_hurry();
}

struct call *ask_soon(const struct operation *operation, struct handle *handle,
                      struct view_request request, const void *data, size_t length,
                      continuation *then) {
    open_ahead_stop();
    struct call *call = allocate(sizeof *call);
    *call =
        (struct call){.request = request, .operation = *operation, .handle = handle, .then = then};
    if (operation->header.opcode == FUSE_WRITE) /* The bytes are on their way already. */
        call->operation.length = smaller(operation->length, BODY_KEPT);
    call->operation.body = duplicate(operation->body, call->operation.length);
    call->doubts = shared->doubts;
    call->request.id = ++last_id;
    call->request.node = operation->node->number;
    operation->node->holds++;
    if (handle) {
        call->request.handle = handle->number;
        handle->holds++;
    }
    table_add(&calls, &call->link, call->request.id);
    count_wait(call, 1);
    bool is_bulk = bulk_takes(call);
    if (is_bulk && request.type == REQUEST_READ) {
        bulk_carry(call, NULL, read_from_server);
        return call;
    }
    if (is_bulk) {
        call->position = sent_bytes + buffer_length(&output);
        call->after = last_served_write;
        *bulk_writes_end = call;
        bulk_writes_end = &call->next_bulk;
    } else if (request.type == REQUEST_WRITE || request.type == REQUEST_MERGE) {
        last_served_write = call->request.id;
    }
    queue(&call->request, data, length);
    return last_queued = call;
}

struct call *ask(const struct operation *operation, struct handle *handle,
                 struct view_request request, const void *data, size_t length, continuation *then) {
    struct call *call = ask_soon(operation, handle, request, data, length, then);
    server_hurry();
    return call;
}

bool server_extend(struct call *call, const void *data, size_t length) {
    struct view_request *request = &call->request;
    size_t most = bulk_writes_end == &call->next_bulk ? VIEW_TRANSFER_MAX : BATCH_BYTES;
    if (call != last_queued || request->length + length > most)
        return false;
    buffer_add(&output, data, length);
    request->length += length;
    memcpy(output.bytes + output.end - request->length, request, sizeof *request);
    return true;
}

struct call *server_find_call(uint64_t kernel_request) {
    for (struct link *link = NULL; (link = table_step(&calls, link));)
        if (CONTAINER(link, struct call, link)->operation.header.unique == kernel_request)
            return CONTAINER(link, struct call, link);
    return NULL;
}

/* It is the first in the output. One that has failed goes to the server whole. */
static void finish_bulk_write(struct call *call, bool is_done) {
    struct view_request brief = call->request;
    is_writing_bulk = false;
    if (!(bulk_writes = call->next_bulk))
        bulk_writes_end = &bulk_writes;
    server_hurry();
    if (!is_done) {
        for (struct call *later = bulk_writes; later; later = later->next_bulk)
            later->after = later->after > brief.id ? later->after : brief.id;
        last_served_write = last_served_write > brief.id ? last_served_write : brief.id;
        return;
    }
    brief.size = brief.length - sizeof brief;
    brief.length = sizeof brief;
    brief.flags = FILE_WRITTEN;
    output.start += brief.size;
    sent_bytes += brief.size;
    memcpy(output.bytes + output.start, &brief, sizeof brief);
}

static size_t sendable(void) {
    return bulk_writes ? bulk_writes->position - sent_bytes : buffer_length(&output);
}

static void pass_output_on(void) {
    size_t waiting = buffer_length(&output), length = sendable();
    if (waiting && waiting < BATCH_BYTES && send_by && seconds_now() < send_by)
        return wake_by(send_by);
    if (length)
        transport_add(output.bytes + output.start, length);
    output.start += length;
    sent_bytes += length;
    last_queued = bulk_writes ? last_queued : NULL;
    send_by = 0;
    if (bulk_writes && !sendable() && !is_writing_bulk && !table_find(&calls, bulk_writes->after)) {
        is_writing_bulk = true;
        last_queued = last_queued == bulk_writes ? NULL : last_queued;
        const char *bytes = output.bytes + output.start + sizeof bulk_writes->request;
        bulk_carry(bulk_writes, bytes, finish_bulk_write);
    }
}

bool server_send(struct pollfd *polls) {
    pass_output_on();
    return transport_prepare(polls);
}

void call_finish(struct call *call, const struct answer *answer) {
    table_remove(&calls, &call->link);
    count_wait(call, -1);
    /* The kernel looks the name up only once more, and the news may still be on its way. */
    struct node *node = call->operation.node;
    if (answer->error == ESTALE && node->entry && !node->is_fixed)
        node->entry->is_fresh = false;
    call->then(call, answer);
    if (call->handle)
        handle_let_go(call->handle);
    node_let_go(call->operation.node);
    free((void *)call->operation.body);
    free(call);
}

static void take_reply(uint64_t id, const char *data, size_t length) {
    struct view_reply head;
    struct link *link = table_find(&calls, id);
    if (!link || length < sizeof head)
        errx(1, "the server answered what nobody asked");
    struct call *call = CONTAINER(link, struct call, link);
    memcpy(&head, data, sizeof head);
    coherence_confirm(call->doubts);
    open_ahead_note_reply(call);
    call->operation.is_confirmed = true;
    call_finish(call, &(struct answer){head.error, head.flags, head.value, data + sizeof head,
                                       length - sizeof head});
    nodes_trim();
}

bool server_receive(const struct pollfd *polls) {
    if (!transport_receive(polls, &input))
        return false;
    for (struct view_record record; buffer_length(&input) >= sizeof record;) {
        const char *at = input.bytes + input.start;
        memcpy(&record, at, sizeof record);
        if (record.length < sizeof record)
            errx(1, "the server's record makes no sense; do both hosts run one release?");
        if (record.length > buffer_length(&input))
            break;
        if (record.type == RECORD_REPLY)
            take_reply(record.subject, at + sizeof record, record.length - sizeof record);
        else
            nodes_apply(&record, at + sizeof record, record.length - sizeof record);
        input.start += record.length;
    }
    return true;
}

void server_rest(void) {
    buffer_release(&input);
    buffer_release(&output);
    transport_rest();
}
