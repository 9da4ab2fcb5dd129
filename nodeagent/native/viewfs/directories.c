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

static int by_name(const void *one, const void *other, void *listing) {
    return strcmp(listing_name(listing, *(const size_t *)one),
                  listing_name(listing, *(const size_t *)other));
}

const char *listing_name_after(struct listing *listing, const char *name, bool is_sorted) {
    size_t low = 0, count = listing->count;
    if (!listing->by_name) {
        listing->by_name = allocate(count * sizeof *listing->by_name);
        for (size_t i = 0; i < count; i++)
            listing->by_name[i] = i;
        qsort_r(listing->by_name, count, sizeof *listing->by_name, by_name, listing);
    }
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(listing_name(listing, listing->by_name[middle]), name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    size_t next = is_sorted ? (low < count ? listing->by_name[low] : count)
                            : (low ? listing->by_name[low - 1] + 1 : count);
    return next < count ? listing_name(listing, next) : NULL;
}

void listing_release(struct listing *listing) {
    if (!listing || --listing->references)
        return;
    free(listing->entries);
    free(listing->by_name);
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

static bool knows_entries(const struct node *directory) {
    for (const struct entry *entry = directory->entries; entry; entry = entry->next) {
        bool is_dots = strcmp(entry->name, ".") == 0 || strcmp(entry->name, "..") == 0;
        if (!is_dots && (!entry->is_fresh || (entry->node && !entry->node->is_fresh)))
            return false;
    }
    return directory->is_complete;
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
        struct view_request request = {.type = REQUEST_LIST, .flags = knows_entries(directory)};
        ask(operation, NULL, request, NULL, 0, finish_listing);
    } else if (coherence_allows(operation, !(directory->attributes.traits & TRAIT_SOFTWARE))) {
        begin_listing(operation, directory->listing);
    }
}
