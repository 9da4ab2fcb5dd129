/* Unmaps the pages of a static program's own code before a long wait.

   An idle ghost then has about 230 kB resident in place of 980. The pages stay in the page cache,
   where all ghosts share them, so on a busy master this frees little. */
#pragma once

/* Unmaps the program's code and constants; what runs afterwards comes back from the page cache.
   Takes some 50 microseconds, so call it once a wait has turned out to be long. */
void drop_program_pages(void);
