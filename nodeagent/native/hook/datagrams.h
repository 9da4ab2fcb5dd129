/* Datagrams are not carried between a job's hosts. One that would be lost for that reason fails. */
#pragma once
#include "address.h"

/* Gives an errno, after a line on stderr, if the receiver is on another host of the job. Else 0. */
int datagram_objection(int fd, const struct address *to);
