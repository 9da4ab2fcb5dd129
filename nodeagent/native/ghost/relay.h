/* The ghost's life while the program runs: signals go out, and streams and the ending come back. */
#pragma once

_Noreturn void relay(void);
