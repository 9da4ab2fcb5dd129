/* What the view's client (viewfs) and its server (view_server) say to each other.

   They share one byte stream that neither loses nor reorders. The client sends requests. The server
   takes them in order, and sends records: facts about files, news that a fact no longer holds, and
   replies. A reply comes after the facts that it rests on, and after the news of every change that
   was complete when its request arrived. So a client that applies the records in order knows, at
   any reply, all that had happened on the master when it asked.

   A node is a file or a directory, under a number that the server never gives out twice. The server
   keeps it until the client has forgotten it as often as RECORD_ENTRY has named it. The first
   numbers belong to the fixed paths, which both ends have in their arguments, in the same order. A
   handle is an open file, under a number that the client chooses, so that it can be used before the
   reply.

   Numbers are in the host's byte order. A name ends in a NUL. */
#pragma once

#include <stdint.h>

enum {
    VIEW_TRANSFER_MAX = 1 << 20, /* The most bytes in one read or write. */
    VIEW_REQUEST_MAX = 2 * VIEW_TRANSFER_MAX,
    VIEW_SMALL_FILE = 128 << 10, /* All of it goes with the reply to its open. */
    VIEW_ROOT = 1,
};

/* After each: the fields that it uses, [its data], and -> the reply's value or data. */
enum view_request_type {
    REQUEST_SYNC,         /* flags: whether to look at the open files. Its reply is what counts. */
    REQUEST_FORGET,       /* node, size: how often */
    REQUEST_LOOKUP,       /* node [name] */
    REQUEST_DESCRIBE,     /* node */
    REQUEST_LIST,         /* node, flags: whether the client knows each entry already */
    REQUEST_READLINK,     /* node -> the target */
    REQUEST_ACCESS,       /* node, mode */
    REQUEST_STATFS,       /* node -> struct view_space */
    REQUEST_CHANGE,       /* node, handle, flags, mode, size [struct view_change] */
    REQUEST_MKNOD,        /* node, mode, umask [name] */
    REQUEST_MKDIR,        /* node, mode, umask [name] */
    REQUEST_SYMLINK,      /* node [name, target] */
    REQUEST_LINK,         /* node, other: the file [name] */
    REQUEST_UNLINK,       /* node [name] */
    REQUEST_RMDIR,        /* node [name] */
    REQUEST_RENAME,       /* node, other: the new directory, flags of renameat2 [name, name] */
    REQUEST_GET_XATTR,    /* node, size [name] -> the length, and the bytes */
    REQUEST_LIST_XATTRS,  /* node, size -> the same */
    REQUEST_SET_XATTR,    /* node, flags of setxattr [name, value] */
    REQUEST_REMOVE_XATTR, /* node [name] */
    REQUEST_OPEN,         /* node, handle, flags -> the first bytes */
    REQUEST_CREATE,       /* node, handle, flags, mode, umask [name; empty for O_TMPFILE] -> node */
    REQUEST_CLOSE,        /* handle */
    REQUEST_READ,         /* handle, offset, size, flags -> the bytes, or on failure the path */
    REQUEST_WRITE,        /* handle, offset, flags [bytes] -> the count, and on failure the path */
    REQUEST_MERGE,        /* handle, offset, size, other [bytes, a bit for each] -> the same */
    REQUEST_FSYNC,        /* node, flags: whether data is enough */
    REQUEST_ALLOCATE,     /* handle, offset, size, mode of fallocate */
    REQUEST_SEEK,         /* handle, offset, mode: SEEK_DATA or SEEK_HOLE -> the offset */
    REQUEST_COPY,         /* handle, offset, size, other: the source [its offset] -> the count */
    REQUEST_DIGEST,       /* handle -> the BLAKE2b of the content */
    REQUEST_LOCK,         /* handle, other: the owner, flags [struct view_lock] */
    REQUEST_TEST_LOCK,    /* the same -> struct view_lock */
    REQUEST_DROP_LOCKS,   /* node, other: the owner */
    REQUEST_CANCEL,       /* other: the id of a REQUEST_LOCK that waits */
    REQUEST_PROBE_PIPE,   /* node -> whether a process on the master has it open, and the path */
    REQUEST_LOCATE,       /* handle -> the path */
    REQUEST_TYPES,
};

struct view_request {
    uint32_t length; /* With this header. */
    uint32_t type;
    uint64_t id; /* 0 asks for no reply. */
    uint64_t node, handle, other, offset, size;
    uint32_t flags, mode, umask, unused;
};

/* The values of open()'s own flags differ between architectures. */
enum view_file_flag {
    FILE_READ = 1 << 0,
    FILE_WRITE = 1 << 1,
    FILE_APPEND = 1 << 2,
    FILE_TRUNCATE = 1 << 3,
    FILE_EXCLUSIVE = 1 << 4,
    FILE_EXECUTE = 1 << 5,
    FILE_FIRST_BYTES = 1 << 6, /* Send them with the reply to an open. */
    FILE_UNCHANGED = 1 << 7,   /* Fail a read with ETXTBSY if the content has changed. */
    FILE_WRITTEN = 1 << 8,     /* A write has no bytes: the node has written `size` through NFS. */
};

enum view_change_flag {
    CHANGE_MODE = 1 << 0,
    CHANGE_OWNER = 1 << 1,
    CHANGE_SIZE = 1 << 2,
    CHANGE_TIMES = 1 << 3,
};

struct view_time {
    int64_t seconds, nanoseconds; /* The second may be UTIME_NOW or UTIME_OMIT in a change. */
};

struct view_change {
    uint32_t uid, gid;
    struct view_time accessed, modified;
};

enum view_lock_flag { LOCK_WAITS = 1 << 0, LOCK_IS_FLOCK = 1 << 1 };

struct view_lock {
    int64_t start, length;
    int32_t type, pid;
};

struct view_space {
    uint64_t blocks, free_blocks, available_blocks, files, free_files;
    uint32_t block_size, fragment_size, name_length, unused;
};

/* After each: its subject, and [its data]. */
enum view_record_type {
    RECORD_REPLY,      /* The request's id [struct view_reply, data] */
    RECORD_ENTRY,      /* A directory, or 0 [the attributes, with node 0 if it is missing; name] */
    RECORD_ATTRIBUTES, /* A node [its attributes] */
    RECORD_LISTING,    /* A directory [for each entry: inode number, d_type, name] */
    RECORD_NAME_CHANGED,      /* A directory [name] */
    RECORD_NODE_CHANGED,      /* A node */
    RECORD_DIRECTORY_CHANGED, /* A directory, of which nothing that was said still holds. */
    RECORD_ALL_CHANGED,
};

enum view_record_flag {
    RECORD_WATCHED = 1 << 0,  /* Of an entry or a listing: it holds until there is news of it. */
    RECORD_OWN = 1 << 1,      /* The client's own request made the change. */
    RECORD_MODIFIED = 1 << 2, /* The node's content has been written. */
};

struct view_record {
    uint32_t length; /* With this header. */
    uint16_t type, flags;
    uint64_t subject;
};

enum view_reply_flag {
    REPLY_LITTLE_SPACE = 1 << 0, /* Of an open: a write may well find the disk full. */
    REPLY_WHOLE_FILE = 1 << 1,   /* The first bytes are all that there are. */
    REPLY_TURN_BEGINS = 1 << 2,  /* Of a lock. It fails with EBUSY and the path in another's turn. */
    REPLY_COLLISION = 1 << 3,    /* Another host had changed a merge's bytes, or uses a probed pipe. */
};

struct view_reply {
    int32_t error;
    uint32_t flags;
    uint64_t value;
};

enum view_trait {
    TRAIT_WATCHED = 1 << 0, /* The attributes hold until there is news of the node. */
    TRAIT_READABLE = 1 << 1,
    TRAIT_EXECUTABLE = 1 << 2,
    TRAIT_NO_XATTRS = 1 << 3,
    TRAIT_SOFTWARE = 1 << 4,
    TRAIT_SETTLED = 1 << 5, /* The clock has moved on, so another write would change the times. */
    TRAIT_DORMANT = 1 << 6, /* So would a write through a mapping that exists already. */
    TRAIT_SHARED_MEMORY = 1 << 7, /* Hosts take turns with it. */
};

struct view_attributes {
    uint64_t node, device, inode, size, blocks, special_device;
    struct view_time accessed, modified, changed;
    uint32_t mode, links, uid, gid, traits, unused;
};

/* The node sees all of the master's file systems as one device, so the number tells them apart. */
static inline uint64_t view_inode_number(uint64_t device, uint64_t inode) {
    return inode ^ (device * 0x9e3779b97f4a7c15 >> 48 << 47);
}

/* A merge stores the bytes whose bits are set. Its `other` is this hash of what they replace. */
static inline uint64_t view_hash_replaced(uint64_t hash, unsigned char byte) {
    return (hash + byte + 1) * 0x100000001b3;
}
