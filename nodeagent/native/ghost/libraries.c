#include "libraries.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SEGMENTS_MAX = 32, ENTRIES_MAX = 256 };

typedef void (*on_found)(const char *path, bool installed);

static bool read_text(int fd, off_t offset, char text[PATH_MAX]) {
    ssize_t length = pread(fd, text, PATH_MAX, offset);
    return length > 0 && memchr(text, 0, length);
}

/* The cache ends in a table of whole paths, so a search for the name needs none of its layout. */
static void look_up(const char *name, on_found found) {
    char ending[PATH_MAX + 1];
    struct stat status;
    int fd = open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    size_t size = fstat(fd, &status) == 0 ? status.st_size : 0;
    char *cache = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (cache == MAP_FAILED)
        return;
    const char *path = memmem(cache, size, ending, sprintf(ending, "/%s", name) + 1);
    while (path && path > cache && path[-1])
        path--;
    if (path && (path = strchr(path, '/')))
        found(path, true);
    munmap(cache, size);
}

static void list_directories(char *list, const char *program, on_found found) {
    char origin[PATH_MAX], path[2 * PATH_MAX];
    for (char *entry; (entry = strsep(&list, ":"));) {
        size_t skip = strncmp(entry, "$ORIGIN", 7) == 0     ? 7
                      : strncmp(entry, "${ORIGIN}", 9) == 0 ? 9
                                                            : 0;
        if (skip && !realpath(program, origin))
            continue;
        snprintf(path, sizeof path, "%s%s", skip ? dirname(origin) : "", entry + skip);
        if (access(path, F_OK) == 0)
            found(path, false);
    }
}

static off_t offset_of(ElfW(Addr) address, const ElfW(Phdr) * segments, ssize_t count) {
    for (const ElfW(Phdr) *segment = segments; segment < segments + count; segment++)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return segment->p_offset + (address - segment->p_vaddr);
    return -1;
}

void libraries_find(int fd, const char *path, on_found found) {
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[SEGMENTS_MAX];
    ElfW(Dyn) entries[ENTRIES_MAX];
    char text[PATH_MAX];
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof *segments)
        return;
    ssize_t count =
        pread(fd, segments, sizeof segments, header.e_phoff) / (ssize_t)sizeof *segments;
    count = header.e_phnum < count ? header.e_phnum : count;
    ssize_t bytes = 0, used = 0;
    for (ssize_t i = 0; i < count; i++) {
        if (segments[i].p_type == PT_INTERP && read_text(fd, segments[i].p_offset, text))
            found(text, true);
        if (segments[i].p_type == PT_DYNAMIC)
            bytes = pread(fd, entries, sizeof entries, segments[i].p_offset);
    }
    off_t strings = -1;
    for (; used < bytes / (ssize_t)sizeof *entries && entries[used].d_tag != DT_NULL; used++)
        if (entries[used].d_tag == DT_STRTAB)
            strings = offset_of(entries[used].d_un.d_ptr, segments, count);
    for (const ElfW(Dyn) *entry = entries; strings >= 0 && entry < entries + used; entry++) {
        bool searched = entry->d_tag == DT_RUNPATH || entry->d_tag == DT_RPATH;
        if ((!searched && entry->d_tag != DT_NEEDED) ||
            !read_text(fd, (uint64_t)strings + entry->d_un.d_val, text))
            continue;
        if (searched)
            list_directories(text, path, found);
        else if (strchr(text, '/'))
            found(text, false);
        else
            look_up(text, found);
    }
}
