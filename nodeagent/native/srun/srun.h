/* What the parts of srun share. */
#pragma once
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Descriptors that a task's script will not use. A ghost carries no socket, so PMI crosses to the
   node in two pipes, and becomes one socket there. */
enum { PMI_REQUESTS = 61, PMI_REPLIES = 62, PMI_FD = 63 };
enum { MEMORY_REPORTS = 60 }; /* A pipe of uint64_t, each the task's kilobytes at present. */

/* One of a task's two outputs, on its way through a pipe. */
struct output {
    int from, to; /* `from` is -1 if the task writes to `to` itself, and after the end. */
    char *partial;
    size_t length;
    bool in_line; /* The start of this line has been passed on. */
};

struct task {
    const char *node, *paths[3]; /* An empty path stands for srun's own stream. */
    char **words;                /* They go before the command. */
    int word_count;
    pid_t pid; /* Of its ghost, which leads a process group unless it has the terminal. */
    bool ended;
    int theirs[3];
    struct output outputs[2];
    int input; /* The pipe that takes srun's input, or -1. */
    size_t fed;
    int requests, replies, their_requests, their_replies; /* -1 without PMI. */
    char *request; /* The part of a PMI line that has come. */
    size_t request_length;
    bool in_mpi, in_barrier;
    int reports, their_reports;  /* -1 unless its memory is limited. */
    uint64_t kilobytes, allowed; /* The limit is for all tasks on its node together. */
};

extern struct task *tasks;
extern int task_count;

/* The value of a NAME=VALUE word on the command line. */
const char *setting(const char *name);
int number(const char *name);

/* Each part lists the descriptors that it waits for, and is then shown them in the same order. */
enum { STREAM_POLLS = 3 };
void streams_open(void);
void streams_watch(struct pollfd *own_input, struct pollfd *polls);
void streams_serve(const struct pollfd *own_input, const struct pollfd *polls);
void streams_finish(void);

void pmi_open(void);
void pmi_serve(struct task *task);
bool pmi_is_stuck(void); /* A rank has gone, and the others would wait for it for ever. */

void memory_open(void);
bool memory_is_passed(struct task *task); /* Reads its reports, and judges its node. */
void memory_start_reporting(void);        /* In a task, on its node. */

_Noreturn void become_task(char **words);
