// A running total that is a plain value. It is kept in two pieces, which bounds its rounding error:
// up to the present chain, and within it.

#define CHAIN 64

typedef Value Running;

FUNCTION Running running_from(Value total) { return total; }
FUNCTION Value total_of(Running running) { return running; }

FUNCTION Plain advance(Value base, Value* within, Plain own) {
    own = scan_lanes(own);
    const Value value = both(base, both(*within, own));
    *within = both(*within, from_lane(own, LANES - 1));
    return value;
}

#define TAKE_CHAIN                           \
    Value within = IDENTITY;                 \
    WALK(advance(running, &within, own))     \
    running = both(running, within);
