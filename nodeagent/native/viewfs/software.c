/* Gets software onto the node: the node's own file if that has the same path and content, or else a
   copy in the cache.

   Both are recorded under the master's device, inode, size and times. No user can set the time of
   the last change, so a record is never out of date, only unused. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "blake2b.h"
#include "viewfs.h"

enum { PIECE_BYTES = 512 << 10, PIECES_ON_THEIR_WAY = 16 };

/* The getting of one version of a file, for all the opens that wait for it. */
struct download {
    struct task task;
    struct node *node;
    struct handle *handle; /* The first open's. */
    struct cache_name name, match_name;
    uint64_t size, asked;
    unsigned unanswered;
    int fd;
    bool has_failed;
    uint8_t digest[BLAKE2B_SIZE];
    struct parked *waiting; /* Each has its handle for a body. */
};

/* With `own`, the name of an empty file which says that the node's file has the master's content.
 */
static struct cache_name name_of(const struct node *node, const struct stat *own) {
    const struct view_attributes *known = &node->attributes;
    int64_t facts[11] = {
        known->device,
        known->inode,
        known->size,
        known->modified.seconds,
        known->modified.nanoseconds,
        known->changed.seconds,
        known->changed.nanoseconds,
    };
    if (own) {
        facts[7] = own->st_dev, facts[8] = own->st_ino;
        facts[9] = own->st_ctim.tv_sec, facts[10] = own->st_ctim.tv_nsec;
    }
    return cache_name_for(facts, sizeof facts);
}

static int open_own_file(const struct node *node, struct cache_name *match_name) {
    struct stat own;
    int fd = node->system_path
                 ? open(node->system_path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
                 : -1;
    if (fd >= 0 && fstat(fd, &own) == 0 && S_ISREG(own.st_mode) &&
        (uint64_t)own.st_size == node->attributes.size) {
        *match_name = name_of(node, &own);
        return fd;
    }
    if (fd >= 0)
        close(fd);
    return -1;
}

int software_find_copy(const struct node *node) {
    struct cache_name match_name;
    int fd = cache_open(name_of(node, NULL), node->attributes.size);
    if (fd >= 0 || (fd = open_own_file(node, &match_name)) < 0)
        return fd;
    int match = cache_open(match_name, 0);
    close(match < 0 ? fd : match);
    return match < 0 ? -1 : fd;
}

static void use_copy(struct handle *handle, int fd) {
    if ((handle->reads_copy = (handle->copy_fd = fd) >= 0))
        handle_detach(handle);
}

static void answer_open(const struct operation *operation) {
    struct handle *handle = *(struct handle *const *)operation->body;
    const struct download *download = handle->node->download;
    struct cache_name present = name_of(handle->node, NULL);
    if (handle->node->is_retired) {
        handle_close(handle);
        return reply_error(operation, ESTALE);
    }
    if (!download->has_failed && !handle->node->was_modified &&
        strcmp(present.text, download->name.text) == 0)
        use_copy(handle, fcntl(download->fd, F_DUPFD_CLOEXEC, 0));
    reply_open(operation, handle);
}

/* If it has failed, the opens go on without a copy. */
static void finish(struct download *download) {
    struct node *node = download->node;
    resume_all(&download->waiting, answer_open);
    if (download->fd >= 0)
        close(download->fd);
    node->download = NULL;
    free(download);
    node_let_go(node);
}

static void ask_for_pieces(struct download *download);

static void take_piece(struct call *call, const struct answer *answer) {
    struct download *download = call->context;
    uint64_t offset = call->request.offset;
    download->unanswered--;
    download->has_failed |=
        answer->error || answer->length != call->request.size ||
        pwrite(download->fd, answer->data, answer->length, offset) != (ssize_t)answer->length;
    ask_for_pieces(download);
}

static void ask_for_pieces(struct download *download) {
    while (!download->has_failed && download->asked < download->size &&
           download->unanswered < PIECES_ON_THEIR_WAY) {
        struct view_request request = {
            .type = REQUEST_READ, .offset = download->asked, .flags = FILE_UNCHANGED};
        download->asked += request.size = smaller(PIECE_BYTES, download->size - download->asked);
        download->unanswered++;
        ask(&(struct operation){.node = download->node}, download->handle, request, NULL, 0,
            take_piece)
            ->context = download;
    }
    if (download->unanswered)
        return;
    if (!download->has_failed)
        cache_publish(download->name, download->fd);
    finish(download);
}

static void fetch(struct download *download) {
    if (download->fd >= 0)
        close(download->fd);
    download->fd = cache_takes(download->size) ? cache_open_unnamed() : -1;
    download->has_failed = download->fd < 0;
    ask_for_pieces(download);
}

static void compare_own_file(struct task *task) {
    struct download *download = (struct download *)task;
    uint8_t own[BLAKE2B_SIZE];
    download->has_failed =
        !blake2b_file(download->fd, own) || memcmp(own, download->digest, sizeof own) != 0;
}

static void finish_comparing(struct task *task) {
    struct download *download = (struct download *)task;
    if (download->has_failed)
        return fetch(download);
    int match = cache_open_unnamed();
    if (match >= 0) {
        cache_publish(download->match_name, match);
        close(match);
    }
    finish(download);
}

static void take_digest(struct call *call, const struct answer *answer) {
    struct download *download = call->context;
    if (answer->error || answer->length != sizeof download->digest)
        return fetch(download);
    memcpy(download->digest, answer->data, answer->length);
    background_run(&download->task);
}

static void keep_small_file(struct handle *handle, const struct answer *opened) {
    int fd = cache_takes(opened->length) ? cache_open_unnamed() : -1;
    if (fd >= 0 && write(fd, opened->data, opened->length) == (ssize_t)opened->length) {
        cache_publish(name_of(handle->node, NULL), fd);
        use_copy(handle, fd);
    } else if (fd >= 0) {
        close(fd);
    }
}

bool software_copy(const struct operation *operation, struct handle *handle,
                   const struct answer *opened) {
    struct node *node = handle->node;
    use_copy(handle, software_find_copy(node));
    if (!handle->reads_copy && opened->flags & REPLY_WHOLE_FILE &&
        opened->length == node->attributes.size)
        keep_small_file(handle, opened);
    if (handle->reads_copy || opened->flags & REPLY_WHOLE_FILE)
        return false;
    struct download *download = node->download;
    struct operation waiter = {operation->header, node, &handle, .length = sizeof handle};
    if (download) {
        park(&download->waiting, &waiter);
        return true;
    }
    download = node->download = allocate(sizeof *download);
    *download = (struct download){{compare_own_file, finish_comparing, 0},
                                  node,
                                  handle,
                                  name_of(node, NULL),
                                  .size = node->attributes.size};
    node->holds++;
    park(&download->waiting, &waiter);
    if ((download->fd = open_own_file(node, &download->match_name)) >= 0)
        ask(operation, handle, (struct view_request){.type = REQUEST_DIGEST}, NULL, 0, take_digest)
            ->context = download;
    else
        fetch(download);
    return true;
}
