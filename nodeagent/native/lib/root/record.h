/* The file through which a warden or a keeper reports to whichever agent is running by then.

   It arrives open and locked, and the lock tells a restarted agent that the process lives. It
   holds this header and then the order. nodeagent/process/record.py has the same layout. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RECORD_FD = 3, RECORD_SIZE = 1024 };

enum fault {
    FAULT_NONE,
    FAULT_DIRECTORY,
    FAULT_INPUT,
    FAULT_OUTPUT,
    FAULT_PROGRAM,
    FAULT_HOST,
    FAULT_TIMEOUT,
    FAULT_MEMORY,
    FAULT_DETACHED,
    FAULT_LOST,
};

struct record {
    int32_t pid;     /* 0 until the process has begun: nothing of the job has run. */
    int32_t ended;   /* The step's program has ended, and the fields below are final. */
    int32_t emptied; /* No descendant is left. */
    int32_t scratch_removed;
    int32_t wait_status;
    int32_t fault;
    int64_t exports_length; /* The exports take the order's place. */
    int64_t user_microseconds, system_microseconds, peak_memory;
    char detail[RECORD_SIZE - 248]; /* The fault; or else the leftovers' names, one a line. */
    char full_disk[176];            /* "PATH on HOST", if the step failed while that disk was full. */
    int32_t error_number;           /* The errno behind the fault, or 0. */
    int32_t goes_on;      /* The program has ended, and the step lasts while its leftovers run. */
    int32_t scratch_kept; /* Its tmp/ is not empty, and is spared. */
    int32_t stopped; /* Whether to pause. It is the only field that the agent writes. */
};

extern struct record record;
extern int record_fd;

/* Writes this process's id, and keeps the descriptor from any program that it starts. */
void record_claim(int fd);

/* The same for a record that the agent has written afresh. Usage then counts from zero, provided that
   each reaped child's peak is noted. */
void record_claim_again(void);
void record_note_peak(long kilobytes);

/* Whether the agent's last request was to stop. Two signals may arrive in either order. */
bool record_says_stopped(void);

/* Writes the header, with the usage of all children reaped so far. */
void record_save(void);

/* Takes the record over from a child that has saved it. Later usage is added to that child's. */
void record_carry_on(void);

/* Records "cannot ACT OBJECT: errno's text" as the host's fault, and exits. */
_Noreturn void record_fail(const char *act, const char *object);
