/* Reads back the records of a job's trace that are all numbers. It neither allocates nor locks. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

/* protocol/trace.py has the meaning of the fields. */
struct trace_record {
    char kind;
    int64_t time, pid, fields[5];
};

/* Visits the records from `offset` on, and returns where the next will begin. An offset within a
 * record passes over it. */
off_t trace_read(const char *file, off_t offset, void (*visit)(const struct trace_record *));

/* Where the next record will begin. */
off_t trace_length(const char *file);
