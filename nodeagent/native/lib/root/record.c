#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

_Static_assert(sizeof(struct record) == RECORD_SIZE, "the agent reads this layout");

struct record record;
int record_fd = -1;
static struct record earlier;
static long old_peak, noted_peak; /* The kernel's peak is that of all children there ever were. */

static int64_t microseconds(struct timeval time) { return time.tv_sec * 1000000LL + time.tv_usec; }

enum { OWN_PART = offsetof(struct record, stopped) };

static bool write_header(void) { return pwrite(record_fd, &record, OWN_PART, 0) == OWN_PART; }

bool record_says_stopped(void) {
    return pread(record_fd, &record.stopped, sizeof record.stopped, OWN_PART) > 0 && record.stopped;
}

void record_claim(int fd) {
    record_fd = fd;
    record.pid = getpid();
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 || !write_header()) {
        dprintf(2, "%s: cannot write the record: %s; only an agent starts this program\n",
                program_invocation_short_name, strerror(errno));
        _exit(1);
    }
}

void record_claim_again(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    earlier.user_microseconds = -microseconds(usage.ru_utime);
    earlier.system_microseconds = -microseconds(usage.ru_stime);
    old_peak = usage.ru_maxrss, noted_peak = 0;
    record = (struct record){.pid = record.pid};
    if (!write_header())
        _exit(1);
}

void record_note_peak(long kilobytes) {
    noted_peak = kilobytes > noted_peak ? kilobytes : noted_peak;
}

void record_save(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    record.user_microseconds = earlier.user_microseconds + microseconds(usage.ru_utime);
    record.system_microseconds = earlier.system_microseconds + microseconds(usage.ru_stime);
    record.peak_memory = (usage.ru_maxrss > old_peak ? usage.ru_maxrss : noted_peak) * 1024LL;
    if (record.peak_memory < earlier.peak_memory)
        record.peak_memory = earlier.peak_memory;
    write_header();
}

void record_carry_on(void) {
    if (pread(record_fd, &earlier, OWN_PART, 0) != OWN_PART)
        record_fail("read", "its record");
    memcpy(&record, &earlier, OWN_PART);
    record.emptied = 0;
    write_header();
}

void record_fail(const char *act, const char *object) {
    record.error_number = errno;
    snprintf(record.detail, sizeof record.detail, "cannot %s %s: %s", act, object, strerror(errno));
    record.fault = FAULT_HOST;
    record.wait_status = 1 << 8;
    record.ended = record.emptied = 1;
    record_save();
    _exit(1);
}
