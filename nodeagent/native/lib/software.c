#include "software.h"

#include <string.h>
#include <unistd.h>

#include "identity.h"

static const char *const SYSTEM_TREES[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix", "/snap",
};

bool software_in_system_tree(const char *path) {
    for (size_t i = 0; i < sizeof SYSTEM_TREES / sizeof *SYSTEM_TREES; i++)
        if (path_within(path, SYSTEM_TREES[i]))
            return true;
    return false;
}

uint64_t software_digest(uint64_t seed, const void *bytes, size_t length) {
    for (size_t at = 0; at < length; at += sizeof seed) {
        uint64_t word = 0;
        if (length - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, length - at);
        seed = (seed ^ word) * 0x9e3779b97f4a7c15 + 1;
        seed = (seed ^ seed >> 32) * 0xd6e8feb86659fd93;
        seed ^= seed >> 29;
    }
    return seed;
}

uint64_t software_digest_file(int fd) {
    char block[64 << 10];
    uint64_t digest = 1;
    ssize_t length;
    for (off_t at = 0; (length = pread(fd, block, sizeof block, at)) > 0; at += length)
        digest = software_digest(digest, block, length);
    return length < 0 ? 0 : digest;
}

uint64_t software_version(const struct stat *status) {
    const uint64_t marks[] = {
        status->st_dev,          status->st_ino,         status->st_size,
        status->st_mtim.tv_sec,  status->st_ctim.tv_sec, status->st_mtim.tv_nsec,
        status->st_ctim.tv_nsec,
    };
    return software_digest(0, marks, sizeof marks) | 1;
}
