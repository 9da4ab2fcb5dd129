/* What the parts of the connector share. main.c says how they fit together. */
#pragma once
#include <stddef.h>
#include <sys/stat.h>

#include "network.h"

#define MASTER "master"
enum { HOST_NAME_SIZE = 256 };

extern const char *agent, *attempt;
extern enum role role;

/* What is asked about, in the two forms that it travels in. */
struct subject {
    struct address address;
    const char *hex, *directory; /* A relative path starts from the directory. */
};

/* marks.c: a mark is one word, and is the same on two hosts only for the very same thing. */

enum { MARK_SIZE = 96 };
#define NO_MARK "-"
void mark_file(const struct stat *file, char mark[MARK_SIZE]);

/* The mark of this host's network stack, and whether another host's is the same. */
const char *network_mark(void);
bool shares_network(const char *mark);

/* far_ends.c: connectors on other hosts. */

struct far_end {
    pid_t ghost;
    int from, to;
};

struct far_end far_start(const char *host, const char *verb, const char *first, const char *second);
void far_finish(const struct far_end *far, bool at_once);

/* Its first answer, or NO_ANSWER after that time. If `rival` is a socket that is connecting, and
   that succeeds first, CONNECT_HERE. */
int far_outcome(const struct far_end *far, int milliseconds, int rival);

/* All that it has yet to say, as a string to keep. */
char *far_rest(const struct far_end *far);

/* Asks hosts, given a line each, all at once. Returns whether one answered 0, and leaves that one
   running. */
bool far_first_success(const char *hosts, const char *verb, const struct subject *, struct far_end *);

/* The same, for a question whose answer is all that is wanted. */
bool far_any_success(const char *hosts, const char *verb, const struct subject *);

enum { ANSWER_MILLISECONDS = 10000 };

/* hosts.c: the master's list of the job's nodes and ports. */

/* Where to search for a server. The first line names the node that has claimed the port, or is
   empty. Each of the others names a node. */
char *hosts_to_search(const struct address *address);

/* Gives EADDRINUSE or PORT_IS_FOREIGN if a server on another host has the port, or else 0. `asker`
   is "MARK NODE", with the mark of its network, and with no node for the master. */
int hosts_check_port(const struct subject *subject, const char *asker, bool claims);

/* The node that last claimed the key, if it is not `asker` and answers the verb with 0; or NULL. */
const char *hosts_find_holder(int key, const char *verb, const struct subject *, const char *asker,
                              bool claims);

/* The same for a key that any number of nodes may claim. */
const char *hosts_find_sharer(int key, const char *verb, const struct subject *, const char *asker);
void hosts_claim_share(int key, const char *node);

/* The node that first claimed the name, which may be `asker`. */
const char *hosts_claim_for_good(const char *name, const char *asker);

/* clashes.c: these write a struct clash to stdout, and return an exit status. */

int answer_agreement(char agreement);
int answer_clash(const char *format, ...) __attribute__((format(printf, 1, 2))); /* It fails the job. */

/* This node's name is added to `asker`, which has room for it. */
int ask_master_for_clash(const char *verb, const char *subject, char *asker);

/* Each of these is the whole of a run, and returns the exit status. */

int near_connect(const struct subject *);
int near_check_port(const struct subject *, const char *verb);
int near_find_receiver(const struct subject *);
int near_resolve(const char *name);
int far_connect(const struct subject *);
int far_probe(const struct subject *, int protocol, const char *askers_mark);
int far_find_receiver(const struct subject *, const char *askers_mark);
int near_find_memory(const char *subject);
int far_find_memory(const char *subject, const char *asker);
int far_has_memory(const char *subject, const char *mark);
int near_find_file(const char *subject);
int far_find_file(const char *subject, const char *asker);
int near_report(const char *line);
int near_claim_file(const char *subject);
int far_claim_file(const char *subject, const char *node);

/* Writes the outcome to stdout, and returns an exit status. */
int answer(int outcome);

/* join.c: connects the program's socket, which is stdin, to this process. Returns our end, or -1. */
int join_program(int family);

/* carry.c: carries a connection between a socket and the pipes to the other connector, until it is
   over. `is_joined` says that the socket is from join_program(). */
void carry(int socket, int from_other, int to_other, bool is_joined);
