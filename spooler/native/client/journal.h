/* The errands done so far, so that a repeated call finds the files as the first one did. */
#pragma once
#include "frames.h"

/* Before each call. */
void journal_rewind(void);

/* True if an earlier call had this errand at this point; then it gives that outcome. */
bool journal_recall(enum kind kind, const struct bytes *request, int *result, struct bytes *data);

void journal_note(enum kind kind, const struct bytes *request, int result,
                  const struct bytes *data);
