/* Remembers what the server has said of files and names, and applies its news. */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "viewfs.h"

enum { ENTRIES_MAX = 200000, COMPLETE_MAX = 20000 };

struct node *root_node, *control_node;
static struct table nodes, entries;

static uint64_t key_of(const struct node *directory, const char *name) {
    return table_hash((uintptr_t)directory, name, strlen(name));
}

struct entry *entry_find(const struct node *directory, const char *name) {
    struct link *link = table_find(&entries, key_of(directory, name));
    for (; link; link = table_find_next(link)) {
        struct entry *entry = CONTAINER(link, struct entry, link);
        if (entry->directory == directory && strcmp(entry->name, name) == 0)
            return entry;
    }
    return NULL;
}

static struct entry *entry_add(struct node *directory, const char *name) {
    struct entry *entry = entry_find(directory, name);
    if (entry)
        return entry;
    entry = allocate(sizeof *entry + strlen(name) + 1);
    *entry = (struct entry){.next = directory->entries, &directory->entries, directory};
    strcpy(entry->name, name);
    if (entry->next)
        entry->next->previous = &entry->next;
    directory->entries = entry;
    table_add(&entries, &entry->link, key_of(directory, name));
    return entry;
}

static bool is_fixed(const struct entry *entry) { return entry->node && entry->node->is_fixed; }

/* Makes it a name of which nothing is known. The kernel knows of its own changes already. */
static void entry_clear(struct entry *entry, bool is_own) {
    struct node *node = entry->node;
    entry->is_fresh = false;
    entry->node = NULL;
    if (!node)
        return;
    if (!is_own)
        await_name_lease(node);
    node->entry = NULL;
    node_release(node);
}

static void entry_free(struct entry *entry, bool is_own) {
    *entry->previous = entry->next;
    if (entry->next)
        entry->next->previous = entry->previous;
    table_remove(&entries, &entry->link);
    entry_clear(entry, is_own);
    free(entry);
}

static void free_entries(struct node *directory) {
    for (struct entry *entry = directory->entries, *next; entry; entry = next) {
        next = entry->next;
        if (!is_fixed(entry))
            entry_free(entry, false);
    }
    directory->is_complete = directory->is_listing_fresh = false;
}

struct node *node_new(void) {
    struct node *node = allocate(sizeof *node);
    node->base_fd = -1;
    return node;
}

struct node *node_numbered(uint64_t number) {
    struct link *link = table_find(&nodes, number);
    return link ? CONTAINER(link, struct node, link) : NULL;
}

void node_release(struct node *node) {
    if (node->lookups || node->holds || node->entry || node->is_fixed)
        return;
    if (node->is_local)
        node_file_forget(node);
    else
        table_remove(&nodes, &node->link);
    free_entries(node);
    if (node->told)
        tell((struct view_request){
            .type = REQUEST_FORGET, .node = node->number, .size = node->told});
    listing_release(node->listing);
    free(node->system_path);
    free(node->link_target);
    free(node);
}

void node_let_go(struct node *node) {
    node->holds--;
    node_release(node);
}

uint64_t node_version(const struct node *node) {
    const struct view_attributes *known = &node->attributes;
    const struct view_time times[] = {known->modified, known->changed};
    return table_hash(known->size, times, sizeof times) | 1;
}

static void name_node(struct node *node, struct entry *entry) {
    const char *above = entry->directory->system_path, *suffix = strstr(entry->name, ".so");
    entry->node = node;
    node->entry = entry;
    node->is_library = suffix && (!suffix[3] || suffix[3] == '.');
    free(node->system_path);
    node->system_path = above ? allocate(strlen(above) + strlen(entry->name) + 2) : NULL;
    if (above)
        strcpy(stpcpy(stpcpy(node->system_path, above), "/"), entry->name);
}

/* Until the master has described it, and if the master lacks it, it has attributes that are made
 * up. */
static struct node *add_fixed(struct node *directory, const char *name, mode_t type) {
    struct node *node = node_new();
    node->is_fixed = true;
    node->attributes = (struct view_attributes){
        .inode = nodes.count + 1,
        .mode = type | 0755,
        .links = 1,
        .traits = TRAIT_READABLE | TRAIT_EXECUTABLE,
    };
    if (directory)
        name_node(node, entry_add(directory, name));
    return node;
}

static struct node *with_next_number(struct node *node) {
    node->number = nodes.count + 1;
    table_add(&nodes, &node->link, node->number);
    return node;
}

void nodes_begin(void) {
    root_node = with_next_number(add_fixed(NULL, "", S_IFDIR));
    control_node = add_fixed(root_node, &VIEW_CONTROL[1], S_IFREG);
    control_node->attributes.mode = S_IFREG | 0444;
    control_node->is_local = true;
}

void nodes_add_fixed(const char *path, bool is_directory, bool is_system) {
    struct node *directory = root_node;
    char *copy = duplicate(path, strlen(path)), *name = copy + 1;
    for (char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        *slash = 0;
        struct entry *entry = entry_find(directory, name);
        if (!entry)
            errx(2, "%s comes before its parent", path);
        directory = entry->node;
    }
    struct node *node =
        with_next_number(add_fixed(directory, name, is_directory ? S_IFDIR : S_IFREG));
    if (is_system)
        node->system_path = duplicate(path, strlen(path));
    free(copy);
}

static bool differ(struct view_time one, struct view_time other) {
    return one.seconds != other.seconds || one.nanoseconds != other.nanoseconds;
}

/* A running program must never get pages of two builds. So its inode keeps the old content, and the
   next lookup gives the kernel another. */
static void retire(struct node *node) {
    table_remove(&nodes, &node->link);
    node->is_retired = true;
    if (node->entry)
        entry_clear(node->entry, false);
}

static void take_attributes(struct node *node, const struct view_attributes *new, bool is_own) {
    struct view_attributes *old = &node->attributes;
    if ((old->mode ^ new->mode) & S_IFMT) /* The master has something else at a fixed path. */
        return;
    bool was_written = old->size != new->size || differ(old->modified, new->modified) ||
                       (node->was_modified && differ(old->changed, new->changed));
    if (was_written && !is_own && !node->is_fixed && files_run_as_program(node))
        return retire(node);
    if (was_written && !is_own)
        files_on_change(node, true);
    node->edition += was_written;
    if (differ(old->changed, new->changed)) {
        open_ahead_stop();
        free(node->link_target);
        node->link_target = NULL;
    }
    if (memcmp(old, new, offsetof(struct view_attributes, traits)) != 0)
        drop_attributes(node);
    *old = *new;
    node->was_modified = false;
    node->is_fresh = new->traits & TRAIT_WATCHED;
}

static struct node *take_node(const struct view_attributes *attributes) {
    struct node *node = node_numbered(attributes->node);
    if (node)
        take_attributes(node, attributes, false);
    if (!(node = node_numbered(attributes->node))) {
        node = node_new();
        node->number = attributes->node;
        node->attributes = *attributes;
        node->is_fresh = attributes->traits & TRAIT_WATCHED;
        table_add(&nodes, &node->link, node->number);
    }
    node->told++;
    return node;
}

/* A file without a name is left for the continuation of the call that made it. */
static void take_entry(struct node *directory, const struct view_attributes *attributes,
                       const char *name, bool is_watched) {
    struct node *node = attributes->node ? take_node(attributes) : NULL;
    struct entry *entry = directory && *name ? entry_add(directory, name) : NULL;
    if (!entry || is_fixed(entry)) {
        if (node && *name)
            node_release(node);
        return;
    }
    directory->holds++;
    if (node)
        node->holds++;
    if (entry->node != node) {
        end_missing_name_lease(directory, name, false);
        entry_clear(entry, false);
        if (node && node->entry)
            entry_clear(node->entry, false);
        if (node)
            name_node(node, entry);
    }
    entry->is_fresh = is_watched;
    if (node)
        node_let_go(node);
    node_let_go(directory);
}

static void take_listing(struct node *directory, const char *data, size_t length, bool is_watched) {
    listing_release(directory->listing);
    struct listing *listing = directory->listing = listing_new(data, length);
    directory->is_listing_fresh = is_watched;
    directory->is_complete = is_watched && listing->count <= COMPLETE_MAX;
    for (size_t i = 0; directory->is_complete && i < listing->count; i++)
        entry_add(directory, listing_name(listing, i));
}

static void on_node_news(struct node *node, bool was_modified) {
    node->is_fresh = false;
    node->was_modified |= was_modified;
    drop_attributes(node);
    files_on_change(node, was_modified);
}

static void on_name_news(struct node *directory, const char *name, bool is_own) {
    struct entry *entry =
        directory->is_complete ? entry_add(directory, name) : entry_find(directory, name);
    end_missing_name_lease(directory, name, is_own);
    on_node_news(directory, false);
    directory->is_listing_fresh = false;
    if (!entry || is_fixed(entry))
        return;
    if (entry->node && S_ISDIR(entry->node->attributes.mode))
        on_node_news(entry->node, false); /* Its own watch does not hear that it is removed. */
    if (directory->is_complete)
        entry_clear(entry, is_own);
    else
        entry_free(entry, is_own);
}

/* The entries stay, since a reply that needs one may be next. */
static void on_directory_news(struct node *directory) {
    end_missing_name_lease(directory, NULL, false);
    on_node_news(directory, false);
    directory->is_complete = directory->is_listing_fresh = false;
    for (struct entry *entry = directory->entries; entry; entry = entry->next) {
        entry->is_fresh = false;
        if (entry->node)
            await_name_lease(entry->node);
    }
}

static void forget_all(bool has_changed) {
    size_t count = 0;
    struct node **all = allocate(nodes.count * sizeof *all);
    for (struct link *link = NULL; (link = table_step(&nodes, link));)
        (all[count++] = CONTAINER(link, struct node, link))->holds++;
    for (size_t i = 0; i < count; i++) {
        free_entries(all[i]);
        if (has_changed && S_ISDIR(all[i]->attributes.mode))
            end_missing_name_lease(all[i], NULL, false);
        if (has_changed)
            on_node_news(all[i], false);
    }
    for (size_t i = 0; i < count; i++)
        node_let_go(all[i]);
    free(all);
}

void nodes_trim(void) {
    if (entries.count > ENTRIES_MAX)
        forget_all(false);
}

void nodes_apply(const struct view_record *record, const char *data, size_t length) {
    struct node *node = node_numbered(record->subject);
    struct view_attributes attributes = {0};
    bool is_own = record->flags & RECORD_OWN, is_watched = record->flags & RECORD_WATCHED;
    bool has_name = record->type == RECORD_ENTRY || record->type == RECORD_NAME_CHANGED;
    size_t head =
        record->type == RECORD_ENTRY || record->type == RECORD_ATTRIBUTES ? sizeof attributes : 0;
    if (length < head + has_name || (has_name && data[length - 1]))
        errx(1, "the server's record makes no sense; do both hosts run one release?");
    memcpy(&attributes, data, head);
    if (record->type != RECORD_ATTRIBUTES)
        open_ahead_stop();
    if (record->type == RECORD_ENTRY)
        take_entry(node, &attributes, data + head, is_watched);
    else if (record->type == RECORD_ALL_CHANGED)
        forget_all(true);
    else if (!node)
        return;
    else if (record->type == RECORD_ATTRIBUTES)
        take_attributes(node, &attributes, is_own);
    else if (record->type == RECORD_LISTING)
        take_listing(node, data, length, is_watched);
    else if (record->type == RECORD_NAME_CHANGED)
        on_name_news(node, data, is_own);
    else if (record->type == RECORD_NODE_CHANGED)
        on_node_news(node, record->flags & RECORD_MODIFIED);
    else if (record->type == RECORD_DIRECTORY_CHANGED)
        on_directory_news(node);
}
