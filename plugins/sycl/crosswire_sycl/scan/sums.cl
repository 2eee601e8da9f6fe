// A running total that is a plain value. It is kept in two pieces, which bounds its rounding error:
// up to the present chain, and within it.

#define CHAIN 64

typedef struct { Value base, within; } Running;

FUNCTION Running running_from(Value base) { Running running = {base, IDENTITY}; return running; }

FUNCTION Value total_of(Running running) { return running.base; }

FUNCTION Plain advance(Running* running, Plain own) {
    own = scan_lanes(own);
    const Value value = both(running->base, both(running->within, own));
    running->within = both(running->within, from_lane(own, LANES - 1));
    return value;
}

#define TAKE_CHAIN WALK(advance) running = running_from(both(running.base, running.within));
