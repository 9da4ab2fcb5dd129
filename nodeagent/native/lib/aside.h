/* Asides: what the lens asks the master that SFTP cannot say. Each travels as a readlink of

       "/\1" VERB " N N N N " PATH

   and its answer is a line of numbers. The first is an errno, or 0. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define ASIDE_PREFIX "/\1"

enum aside {
    ASIDE_ACCESS = 'a',  /* Takes access()'s mode. */
    ASIDE_CHANGES = 'c', /* Gives a number that grows whenever watched software changes. */
    ASIDE_DIGEST = 'd',  /* Gives the digest of the file's content. */
    ASIDE_DROP = 'x',    /* Takes a descriptor from ASIDE_HOLD, and closes it. */
    ASIDE_FACTS = 'f',   /* Gives enum fact. */
    ASIDE_FLOCK = 'w',   /* As ASIDE_LOCK, for flock(). */
    ASIDE_HOLD = 'h',    /* Takes a mark and whether it is for flock(). Gives a descriptor. */
    ASIDE_LOCK = 'l',    /* Takes that, and fcntl()'s type, start and length. It never waits. */
    ASIDE_MKNOD = 'n',   /* Takes the mode. */
    ASIDE_OWNER = 'o',   /* Takes a user and a group. SFTP would follow a link. */
    ASIDE_PROBE = 'p',   /* Takes what ASIDE_LOCK does, and gives the last three of a rival. */
    ASIDE_RENAME = 'r',  /* Takes the flags, and the length of the first of two joined paths. */
    ASIDE_TIMES = 't',   /* Takes two timespecs. */
};

enum { ASIDE_ARGUMENTS = 4 };

enum fact {
    FACT_ERROR,
    FACT_VALUE,
    FACT_WATCHED = FACT_VALUE, /* It is software, and any change to it will be counted. */
    FACT_READABLE,
    FACT_VERSION, /* Differs after any change. 0 while a change could still go unnoticed. */
    FACT_MARK,    /* Differs from that of a file that has replaced it. 0 unless it is a plain file. */
    FACT_MODE,
    FACT_INODE,
    FACT_LINKS,
    FACT_UID,
    FACT_GID,
    FACT_SIZE,
    FACT_BLOCKS,
    FACT_TIMES, /* Seconds and nanoseconds of the access, the modification and the change. */
    FACTS = FACT_TIMES + 6,
};
