#include "stops.h"

#include "channel.h"
#include "messages.h"
#include "stream.h"

static enum { GOING, STOPPED, GHOST_WAKING } state;
static int64_t stops;

/* What the program wrote before it stopped must arrive before that. */
void stops_note_stop(int signal, int64_t continues) {
    streams_pump();
    channel_send(MESSAGE_STOPPED, 0, continues, &(uint8_t){signal}, 1);
    state = STOPPED;
    stops++;
}

void stops_note_going(void) {
    if (state == GOING)
        return;
    channel_tell(MESSAGE_CONTINUED, 0, stops);
    state = GHOST_WAKING;
}

void stops_on_answer(int64_t number) {
    if (state == GHOST_WAKING && number == stops)
        state = GOING;
}

/* The ghost misses a packet that comes in the instant before it stops, so it gets another. */
bool stops_explain_ghost(void) {
    if (state == GHOST_WAKING)
        stops_note_going();
    return state != GOING;
}
