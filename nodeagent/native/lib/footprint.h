/* Keeps a static program small while it waits: a master may have thousands of them. */
#pragma once

/* Unmaps the program's code and constants; what runs afterwards comes back from the page cache.
   Takes some 50 microseconds, so call it once a wait has turned out to be long. */
void footprint_shed(void);
