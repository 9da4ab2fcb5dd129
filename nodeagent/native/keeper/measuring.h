/* Tells the ghost what the program and its descendants use, for those who watch the ghost's pid. */
#pragma once

/* Call in each turn of the loop while the program runs. */
void measuring_report(void);
