// A running product of floats, on the functions of scaled.cl. A chain is first tried as a plain
// scan. While the running mantissa stays within RANGE of 1, no partial product has left the range
// of a float, as each is the quotient of two running ones. Else the chain is taken again, with
// exponents.

#define CHAIN (ELEMENT_LANES > 1 ? 4 : 16)
#define RANGE (sizeof(Real) == 4 ? (Real)0x1p60f : (Real)0x1p120f * (Real)0x1p120f)

typedef struct { Value total; OF_REAL(power) power; Real least; i32 strayed; } Running;

FUNCTION Running running_from(Value total) {
    total = NORMAL(total);
    // After a zero, all is well until an infinity or a NaN.
    const Real least = OF_PLAIN(size)(total.mantissa) == 0 ? 0 : 1 / RANGE;
    Running running = {total, OF_REAL(two_to_any)(total.exponent), least, 0};
    return running;
}

FUNCTION Value total_of(Running running) { return NORMAL(running.total); }

FUNCTION Plain advance_scaled(Running* running, Plain x) {
    // Normalised twice, or the mantissas of subnormal numbers would underflow together.
    Value own = NORMAL(OF_PLAIN(split)(x));
    own.mantissa = scan_lanes(own.mantissa);
    i32 exponent = own.exponent;
    AMONG_LANES(UNROLLED(level, 4) {
        const i32 before = intel_sub_group_shuffle(exponent, (u32)(LANE - (1 << level)) % LANES);
        if (LANE >= 1 << level) exponent += before;
    })
    const Value value = both(running->total, OF_PLAIN(make_scaled)(own.mantissa, exponent));
    AMONG_LANES(exponent = intel_sub_group_shuffle(exponent, (u32)(LANES - 1));)
    own = OF_PLAIN(make_scaled)(from_lane(own.mantissa, LANES - 1), exponent);
    running->total = both(running->total, own);
    return OF_PLAIN(unscaled)(value);
}

FUNCTION Plain advance_plainly(Running* running, Plain x) {
    const Plain own = scan_lanes(x), mantissa = plainly(running->total.mantissa, own);
    const Real size = fabs(OF_PLAIN(size)(mantissa));
    running->strayed |= !((size >= running->least) & (size < RANGE));
    running->total.mantissa = plainly(running->total.mantissa, from_lane(own, LANES - 1));
    return OF_PLAIN(raised)(mantissa, running->power);
}

#define TAKE_CHAIN                                                           \
    const Plain before = running.total.mantissa;                             \
    WALK(advance_plainly(&running, own))                                     \
    AMONG_LANES(running.strayed = sub_group_any(running.strayed);)           \
    if (running.strayed) {                                                   \
        running.total.mantissa = before;                                     \
        running.total = NORMAL(running.total);                               \
        WALK(advance_scaled(&running, own))                                  \
        running = running_from(running.total);                               \
    }
