#include "executable.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

/* The linker's name for the ELF header of the object that this code is in. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *descriptor_path(char *path, int fd) {
    char *end = stpcpy(path, "/proc/self/fd/");
    for (int rest = fd; end++, rest /= 10;) {}
    char *digit = end;
    *digit = '\0';
    do *--digit = (char)('0' + fd % 10);
    while (fd /= 10);
    return end;
}

static int check(const char *path, struct stat *status) {
    if (stat(path, status) < 0) return errno;
    if (!S_ISREG(status->st_mode)) return EACCES;
    /* Other errors are a sandbox's refusal of the call itself. */
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) < 0 && errno == EACCES ? EACCES : 0;
}

int executable_check(const char *path) {
    struct stat status;
    return check(path, &status);
}

static enum format script_format(struct executable *file) {
    char *end = strchrnul(file->head, '\n');
    while (end[-1] == ' ' || end[-1] == '\t') end--;
    *end = '\0';
    file->interpreter = file->head + 2 + strspn(file->head + 2, " \t");
    char *gap = file->interpreter + strcspn(file->interpreter, " \t");
    if (gap == file->interpreter || gap == file->head + HEAD_SIZE) return FORMAT_UNKNOWN;
    file->option = gap + strspn(gap, " \t");
    *gap = '\0';
    return FORMAT_SCRIPT;
}

static enum format dynamic_format(char linker[HEAD_SIZE], int fd, const ElfW(Phdr) *segment) {
    size_t size = segment->p_filesz;
    if (size < 2 || size > HEAD_SIZE ||
        pread(fd, linker, size, (off_t)segment->p_offset) != (ssize_t)size || linker[size - 1])
        return FORMAT_UNKNOWN;
    bool systems = !strncmp(linker, "/lib", 4) || !strncmp(linker, "/usr/lib", 8);
    return systems && !strstr(linker, "musl") ? FORMAT_DYNAMIC : FORMAT_OTHER_LIBC;
}

static enum format elf_format(struct executable *file, int fd, off_t size) {
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    memcpy(&header, file->head, sizeof header);
    if (memcmp(header.e_ident, __ehdr_start.e_ident, EI_DATA + 1) != 0 ||
        header.e_machine != __ehdr_start.e_machine || header.e_phentsize != sizeof segment ||
        (header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_phnum == 0 ||
        header.e_phoff > (size_t)size || header.e_phnum * sizeof segment > size - header.e_phoff)
        return FORMAT_UNKNOWN;
    for (size_t i = 0, offset = header.e_phoff; i < header.e_phnum; i++, offset += sizeof segment) {
        if (offset + sizeof segment <= HEAD_SIZE)
            memcpy(&segment, file->head + offset, sizeof segment);
        else if (pread(fd, &segment, sizeof segment, (off_t)offset) != sizeof segment)
            return FORMAT_UNKNOWN;
        if (segment.p_type == PT_INTERP) return dynamic_format(file->interpreter = file->head, fd, &segment);
    }
    return FORMAT_STATIC;
}

static void resolve(struct executable *file, int fd, const char *path) {
    char link[DESCRIPTOR_PATH_SIZE];
    descriptor_path(link, fd);
    ssize_t length = fd < 0 ? -1 : readlink(link, file->resolved, sizeof file->resolved - 1);
    if (length > 0) file->resolved[length] = '\0';
    else stpcpy(file->resolved, path);
}

int executable_inspect(struct executable *file, const char *path) {
    struct stat status;
    int error = check(path, &status);
    if (error) return error;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    resolve(file, fd, path);
    memset(file->head, 0, sizeof file->head);
    file->format = FORMAT_UNKNOWN;
    if (fd < 0 || read(fd, file->head, HEAD_SIZE) < 0) file->format = FORMAT_UNREADABLE;
    else if (!memcmp(file->head, "#!", 2)) file->format = script_format(file);
    else if (!memcmp(file->head, ELFMAG, SELFMAG))
        file->format = elf_format(file, fd, status.st_size);
    if (fd >= 0) close(fd);
    bool sets_group = (status.st_mode & S_ISGID) && (status.st_mode & S_IXGRP);
    if (file->format != FORMAT_SCRIPT && (status.st_mode & S_ISUID || sets_group))
        file->format = FORMAT_PRIVILEGED;
    return 0;
}

static bool are_gos(const char *notes, size_t length) {
    const struct { ElfW(Word) type; char name[4]; } build_id = {4, "Go"};
    return memmem(notes, length, &build_id, sizeof build_id);
}

static bool has_go_note(int fd, const ElfW(Phdr) *segment) {
    char notes[1024];
    size_t size = segment->p_filesz < sizeof notes ? segment->p_filesz : sizeof notes;
    ssize_t length = pread(fd, notes, size, (off_t)segment->p_offset);
    return length > 0 && are_gos(notes, (size_t)length);
}

/* Notes need not be loaded, so only those within a loaded segment are read. */
bool executable_is_running_go(void) {
    const ElfW(Phdr) *first = (const void *)getauxval(AT_PHDR), *end = first + getauxval(AT_PHNUM);
    if (first == end || first->p_type != PT_PHDR) return false;
    const char *base = (const char *)first - first->p_vaddr;
    for (const ElfW(Phdr) *notes = first; notes < end; notes++)
        for (const ElfW(Phdr) *load = first; notes->p_type == PT_NOTE && load < end; load++)
            if (load->p_type == PT_LOAD && load->p_flags & PF_R && load->p_vaddr <= notes->p_vaddr &&
                notes->p_vaddr + notes->p_filesz <= load->p_vaddr + load->p_filesz &&
                are_gos(base + notes->p_vaddr, notes->p_filesz))
                return true;
    return false;
}

bool executable_makes_own_calls(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    ElfW(Ehdr) header;
    ElfW(Phdr) segments[32];
    bool is_elf = read(fd, &header, sizeof header) == sizeof header &&
                  !memcmp(header.e_ident, __ehdr_start.e_ident, EI_DATA + 1);
    ssize_t length = is_elf ? pread(fd, segments, sizeof segments, (off_t)header.e_phoff) : 0;
    char linker[HEAD_SIZE];
    bool loads_hook = false, is_go = false;
    for (ssize_t i = 0; i < length / (ssize_t)sizeof *segments && i < header.e_phnum; i++) {
        loads_hook |= segments[i].p_type == PT_INTERP && dynamic_format(linker, fd, &segments[i]) == FORMAT_DYNAMIC;
        is_go |= segments[i].p_type == PT_NOTE && has_go_note(fd, &segments[i]);
    }
    if (fd >= 0) close(fd);
    return is_elf && (is_go || !loads_hook);
}

static bool search_goes_on(int error) {
    return error == ENOENT || error == EACCES || error == ENOTDIR || error == ESTALE ||
           error == ENODEV || error == ETIMEDOUT;
}

int executable_search(const char *name, const char *search_path,
                      int (*attempt)(const char *path, void *context), void *context) {
    if (!*name) return ENOENT;
    if (strchr(name, '/')) return attempt(name, context);
    if (strlen(name) > NAME_MAX) return ENAMETOOLONG;
    int error = ENOENT;
    bool denied = false;
    for (const char *at = search_path ? search_path : "/bin:/usr/bin";; at++) {
        size_t length = strcspn(at, ":");
        if (length < PATH_MAX) {
            char path[length + strlen(name) + 2];
            stpcpy(stpcpy(mempcpy(path, at, length), length ? "/" : ""), name);
            if (!search_goes_on(error = attempt(path, context))) return error;
            denied |= error == EACCES;
        }
        if (!*(at += length)) return denied ? EACCES : error;
    }
}
