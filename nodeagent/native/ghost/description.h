/* Tells a keeper all that it needs to start the program. */
#pragma once

/* Queues that on the channel, or notes an obstacle (control.h). Call it again for another keeper. */
void description_send(void);
