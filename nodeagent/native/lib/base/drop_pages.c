#include "drop_pages.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES_A_STRIPE = 4 };

static int drop_segments(struct dl_phdr_info *program, size_t size, void *unused) {
    (void)size, (void)unused;
    size_t page = getpagesize(), stripe = PAGES_A_STRIPE * page;
    for (int i = program->dlpi_phnum - 1; i >= 0; i--) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || segment->p_flags & PF_W)
            continue;
        size_t address = program->dlpi_addr + segment->p_vaddr;
        char *start = (char *)(address - address % page), *end = (char *)address + segment->p_memsz;
        /* A fault maps all cached pages nearby, up to the edge of the mapping. Different advice
           for every other stripe makes those edges. */
        for (char *at = start; at + stripe <= end; at += 2 * stripe)
            madvise(at, stripe, MADV_RANDOM);
        madvise(start, end - start, MADV_DONTNEED);
    }
    return 1; /* The program comes first; libraries are shared with others anyway. */
}

void drop_program_pages(void) { dl_iterate_phdr(drop_segments, NULL); }
