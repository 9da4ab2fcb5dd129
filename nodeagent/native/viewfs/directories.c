/* Lists directories. An open one goes on with the listing that it began with, until it is rewound.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "viewfs.h"

enum { TYPE_AT = sizeof(uint64_t), NAME_AT = TYPE_AT + 1 };

struct listing *listing_new(const char *bytes, size_t length) {
    struct listing *listing = allocate(sizeof *listing);
    *listing = (struct listing){.references = 1, .bytes = duplicate(bytes, length)};
    struct buffer entries = {0};
    for (const char *at = listing->bytes; length - (at - listing->bytes) > NAME_AT;
         listing->count++) {
        buffer_add(&entries, &at, sizeof at);
        at += NAME_AT + strnlen(at + NAME_AT, length - (at - listing->bytes) - NAME_AT - 1) + 1;
    }
    listing->entries = (const char **)entries.bytes;
    return listing;
}

const char *listing_name(const struct listing *listing, size_t index) {
    return listing->entries[index] + NAME_AT;
}

void listing_release(struct listing *listing) {
    if (!listing || --listing->references)
        return;
    free(listing->entries);
    free(listing->bytes);
    free(listing);
}

void on_opendir(const struct operation *operation) {
    if (!has_attributes(operation))
        return;
    if (!(operation->node->attributes.traits & TRAIT_READABLE))
        return reply_error(operation, EACCES);
    struct fuse_open_out opened = {
        .fh = (uintptr_t)handle_new(operation, operation->node, FILE_READ)};
    reply(operation, &opened, sizeof opened);
}

static void reply_listed(const struct operation *operation) {
    static char packed[128 << 10] __attribute__((aligned(8)));
    const struct fuse_read_in *asked = operation->body;
    const struct listing *listing = kernel_handle(asked->fh)->listing;
    size_t filled = 0;
    for (uint64_t i = asked->offset; listing && i < listing->count; i++) {
        struct fuse_dirent head = {.off = i + 1, .namelen = strlen(listing_name(listing, i))};
        size_t size = FUSE_DIRENT_SIZE(&head);
        if (filled + size > smaller(asked->size, sizeof packed))
            break;
        memcpy(&head.ino, listing->entries[i], sizeof head.ino);
        head.type = listing->entries[i][TYPE_AT];
        memset(packed + filled, 0, size);
        memcpy(mempcpy(packed + filled, &head, FUSE_NAME_OFFSET), listing_name(listing, i),
               head.namelen);
        filled += size;
    }
    reply(operation, packed, filled);
}

static void begin_listing(const struct operation *operation, struct listing *listing) {
    struct handle *handle = kernel_handle(((const struct fuse_read_in *)operation->body)->fh);
    if (listing)
        listing->references++;
    listing_release(handle->listing);
    handle->listing = listing;
    reply_listed(operation);
}

static void finish_listing(struct call *call, const struct answer *answer) {
    struct node *directory = call->operation.node;
    if (answer->error && !(directory->is_fixed && answer->error == ENOENT))
        reply_error(&call->operation, answer->error);
    else
        begin_listing(&call->operation, answer->error ? NULL : directory->listing);
}

void on_readdir(const struct operation *operation) {
    const struct fuse_read_in *asked = operation->body;
    struct node *directory = operation->node;
    if (asked->offset && kernel_handle(asked->fh)->listing) {
        reply_listed(operation);
    } else if (directory->is_local) {
        struct listing *listing = node_file_list(directory);
        begin_listing(operation, listing);
        listing_release(listing);
    } else if (!directory->is_listing_fresh) {
        ask(operation, NULL, (struct view_request){.type = REQUEST_LIST}, NULL, 0, finish_listing);
    } else if (coherence_allows(operation, !(directory->attributes.traits & TRAIT_SOFTWARE))) {
        begin_listing(operation, directory->listing);
    }
}
