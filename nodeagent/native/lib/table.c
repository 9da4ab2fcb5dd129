#include "table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arming.h"
#include "executable.h"

enum { NAME = 'n', SYSTEM_NAME = 's', PATH = 'p', PERL_CODE = 'c', VARIABLE = 'v' };
enum { ONLY_IN_BROOD = 'B' };

struct spelling {
    const char *path, *name;
    bool in_system;
};

bool table_open(struct table *table, const char *file) {
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    table->size = (size_t)lseek(fd, 0, SEEK_END);
    table->text = mmap(NULL, table->size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (table->text == MAP_FAILED) return false;
    if (table->text[table->size - 1] == '\0') return true;
    table_close(table);
    return false;
}

void table_close(struct table *table) { munmap((void *)table->text, table->size); }

/* fnmatch may allocate. */
static bool fits(const char *pattern, const char *text) {
    const char *after_star = NULL, *resume = NULL;
    while (*text) {
        if (*pattern == '*') after_star = ++pattern, resume = text;
        else if (*pattern == *text || *pattern == '?') pattern++, text++;
        else if (after_star) pattern = after_star, text = ++resume;
        else return false;
    }
    while (*pattern == '*') pattern++;
    return !*pattern;
}

static struct spelling spell(const char *path) {
    const char *name = base_name(path), *rest = path;
    if (!strncmp(rest, "/usr/local/", 11)) rest += 10;
    else if (!strncmp(rest, "/usr/", 5)) rest += 4;
    bool in_system = (name == rest + 5 && !strncmp(rest, "/bin/", 5)) ||
                     (name == rest + 6 && !strncmp(rest, "/sbin/", 6));
    return (struct spelling){path, name, in_system};
}

static bool is_perl_code(const char *pattern, const char *name, char *const *argv) {
    if (!fits("perl*", name) || !argv || !argv[0]) return false;
    for (int i = 1; i < 3 && argv[i] && argv[i + 1]; i++)
        if (fits("-*e", argv[i])) return fits(pattern, argv[i + 1]);
    return false;
}

static bool matches(const char *entry, const struct spelling *program,
                    const struct table_query *query) {
    switch (entry[0]) {
    case NAME: return fits(entry + 1, program->name);
    case SYSTEM_NAME: return program->in_system && fits(entry + 1, program->name);
    case PATH: return fits(entry + 1, program->path);
    case PERL_CODE: return is_perl_code(entry + 1, program->name, query->argv);
    case VARIABLE: return environment_value(query->environment, entry + 1);
    default: return false;
    }
}

enum place table_find(const struct table *table, const struct table_query *query,
                      const char **reason) {
    struct spelling resolved = spell(query->resolved), called = spell(query->called);
    bool differ = strcmp(query->called, query->resolved) != 0;
    const char *verdict = NULL;
    for (const char *at = table->text; at < table->text + table->size; at += strlen(at) + 1) {
        if (*at == ONLY_IN_BROOD && !query->in_brood) break;
        if (*at == PLACE_STAY || *at == PLACE_MOVE || *at == PLACE_OWN) {
            verdict = at;
        } else if (verdict &&
                   (matches(at, &resolved, query) || (differ && matches(at, &called, query)))) {
            *reason = verdict + 1;
            return (enum place)verdict[0];
        }
    }
    return PLACE_UNRULED;
}
