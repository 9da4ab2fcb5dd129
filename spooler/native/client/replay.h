/* The requests done so far, so that a repeated call finds the files as the first one did. */
#pragma once
#include "frames.h"

/* Before each call. */
void replay_rewind(void);

/* True if an earlier call had this request at this point; then it gives that outcome. */
bool replay_recall(enum kind kind, const struct bytes *request, int *result, struct bytes *data);

void replay_note(enum kind kind, const struct bytes *request, int result,
                  const struct bytes *data);
