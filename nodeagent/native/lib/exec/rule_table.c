#include "rule_table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hook_environment.h"
#include "executable.h"

/* The system's directories come first, then the other lists, and then the rules, of which the
 * first is a PLACE_OWN. */
enum { SYSTEM_DIRECTORY = 'd', ONLY_DESCENDANTS = 'B' };
enum { NAME = 'n', SYSTEM_NAME = 's', PATH = 'p', VARIABLE = 'v' };
enum { INTERPRETER = 'i', CODE_OPTION = 'o', CODE = 'c' };

struct spelling {
    const char *path, *name;
    bool in_system;
};

bool table_open(struct table *table, const char *file) {
    *table = (struct table){"", 0};
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    struct table mapped = {.size = (size_t)lseek(fd, 0, SEEK_END)};
    mapped.text = mmap(NULL, mapped.size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (mapped.text == MAP_FAILED) return false;
    if (mapped.text[mapped.size - 1] == '\0') *table = mapped;
    else table_close(&mapped);
    return table->size;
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

bool table_fits(const char *pattern, const char *text) { return fits(pattern, text); }

static const char *after(const char *entry) { return entry + strlen(entry) + 1; }

static struct spelling spell(const struct table *table, const char *path) {
    struct spelling spelling = {path, base_name(path), false};
    size_t length = spelling.name - path;
    const char *end = table->text + table->size;
    for (const char *at = table->text; at < end && *at == SYSTEM_DIRECTORY; at = after(at))
        spelling.in_system |= strlen(at + 1) == length && !strncmp(at + 1, path, length);
    return spelling;
}

/* As in `perl -e CODE` or `perl -w -e CODE`. */
static const char *inline_code(const char *option, char *const *argv) {
    for (int i = 1; argv && argv[0] && i < 3 && argv[i] && argv[i + 1]; i++)
        if (fits(option, argv[i])) return argv[i + 1];
    return NULL;
}

static bool matches(const char *entry, const struct spelling *program) {
    switch (entry[0]) {
    case NAME:
    case INTERPRETER: return fits(entry + 1, program->name);
    case SYSTEM_NAME: return program->in_system && fits(entry + 1, program->name);
    case PATH: return fits(entry + 1, program->path);
    default: return false;
    }
}

enum place table_find(const struct table *table, const struct table_query *query,
                      const char **reason) {
    struct spelling resolved = spell(table, query->resolved), called = spell(table, query->called);
    bool differ = strcmp(query->called, query->resolved) != 0, interprets = false;
    const char *decision = NULL, *code = NULL;
    for (const char *at = table->text; at < table->text + table->size; at = after(at)) {
        bool found = matches(at, &resolved) || (differ && matches(at, &called));
        switch (*at) {
        case PLACE_STAY:
        case PLACE_MOVE:
        case PLACE_OWN: decision = at; break;
        case INTERPRETER: interprets = found, found = false; break;
        case CODE_OPTION: code = interprets ? inline_code(at + 1, query->argv) : NULL; break;
        case CODE: found = code && fits(at + 1, code); break;
        case VARIABLE: found = environment_value(query->environment, at + 1); break;
        case ONLY_DESCENDANTS:
            if (!query->is_descendant) return PLACE_UNRULED;
        }
        if (found && decision) {
            *reason = decision + 1;
            return (enum place)decision[0];
        }
    }
    return PLACE_UNRULED;
}

bool table_next(const struct table *table, enum table_list list, struct table_entry *entry) {
    const char *at = entry->text ? after(entry->text) : table->text;
    for (; at < table->text + table->size && *at != PLACE_OWN; at = after(at)) {
        if (*at == TABLE_HEADING) entry->heading = at + 1;
        if (*at == (char)list) return (entry->text = at + 1);
    }
    return false;
}

const char *table_match(const struct table *table, enum table_list list, const char *text) {
    for (struct table_entry entry = {NULL, ""}; table_next(table, list, &entry);)
        if (fits(entry.text, text)) return entry.heading;
    return NULL;
}
