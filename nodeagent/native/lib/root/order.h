/* What the agent tells a warden or a keeper to do: a control message (fields.h) that
   nodeagent/process/launcher.py writes. */
#pragma once

#include "fields.h"

/* Reads the order from the claimed record. All texts and lists of the one before are freed. */
void order_load(void);

struct value order_field(const char *name);

/* A field's value: NULL, 0 or an empty list if it is absent. */
const char *order_text(const char *name);
double order_number(const char *name);
char **order_list(const char *name);
