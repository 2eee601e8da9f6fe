// The partial result of a reduction.
// accumulator.py defines the types and macros that it uses. A kernel gets, for every reduction:
//   State empty()                            of no elements
//   State single(x, position, origin)        of one; origin is the first element of its reduction
//   State then(a, b)                         of both, where all of b's positions follow a's
//   State join(a, b)                         of both, in any order
//   Result finish(state, count, correction)
// Where a join is costly, TAKES_SEVERAL is defined. A kernel that defines SEVERAL then also gets:
//   State several(x, used, count, origin)    of those `count` among SEVERAL elements that are used;
//                                            the others must repeat elements of the same reduction

#define EACH_OF_SEVERAL(i) _Pragma("unroll") for (int i = 0; i < SEVERAL; i++)

#if defined(SEARCHES)

typedef struct { Value best; Position at; } State;

FUNCTION State empty() { State s = {IDENTITY, NOWHERE}; return s; }

FUNCTION State single(Element x, Position at, Element origin) {
    State s = {VALUE(x), at};
    return s;
}

// A NaN beats every number.
FUNCTION bool beats(Value a, Value b) { return !(b SEARCHES a) && b == b; }

FUNCTION State then(State a, State b) { return beats(b.best, a.best) || a.at == NOWHERE ? b : a; }

FUNCTION State join(State a, State b) {
    return beats(b.best, a.best) || (!beats(a.best, b.best) && b.at < a.at) ? b : a;
}

FUNCTION Result finish(State s, Position count, Real correction) { return s.at; }

#elif defined(SPREAD)

// Chan's update, on distances from the origin so that a large mean costs no digits. A state counts
// in a unit, a power of two near its greatest distance, so that no square leaves the range. The
// unit is 0 while all distances are. They are halved, as a whole one may overflow.
#define TAKES_SEVERAL
// Of two sizes. Beside a NaN, either will do.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// The mean has one component, or two.
#define EACH_COMPONENT(c) _Pragma("unroll") for (int c = 0; c < COMPONENTS; c++)
typedef struct { Real count, unit, squares, mean[COMPONENTS]; } State;

FUNCTION State empty() { State s = {0, 0, 0, {0}}; return s; }

FUNCTION Real half_distance(Element x, Element origin, int c) {
    const Value value = VALUE(x), from = VALUE(origin);
    return COMPONENT(value, c) * (Real)0.5f - COMPONENT(from, c) * (Real)0.5f;
}

FUNCTION Real unit_for(Real greatest) { return greatest > 0 ? UNIT_OF(greatest) : 0; }

FUNCTION State single(Element x, Position at, Element origin) {
    State s = {1, 0, 0, {0}};
    Real greatest = 0;
    EACH_COMPONENT(c) {
        s.mean[c] = half_distance(x, origin, c);
        s.squares += s.mean[c] - s.mean[c];  // NaN unless finite
        greatest = LARGER(fabs(s.mean[c]), greatest);
    }
    s.unit = unit_for(greatest);
    EACH_COMPONENT(c) s.mean[c] *= PER_UNIT(greatest);
    return s;
}

#ifdef SEVERAL
FUNCTION State several(const Element* x, const bool* used, int count, Element origin) {
    Real distances[COMPONENTS][SEVERAL], greatest = 0;
    EACH_COMPONENT(c) EACH_OF_SEVERAL(i) {
        distances[c][i] = half_distance(x[i], origin, c);
        greatest = LARGER(fabs(distances[c][i]), greatest);
    }
    const Real per_unit = PER_UNIT(greatest);
    State s = {(Real)count, unit_for(greatest), 0, {0}};
    EACH_COMPONENT(c) {
        Real sum = 0;
        EACH_OF_SEVERAL(i) sum += distances[c][i] * (used[i] ? per_unit : 0);
        s.mean[c] = sum / s.count;
        EACH_OF_SEVERAL(i) {
            const Real centre = used[i] ? s.mean[c] : 0;
            const Real apart = distances[c][i] * (used[i] ? per_unit : 0) - centre;
            s.squares += apart * apart;
        }
    }
    return s;
}
#endif

// The same state in a unit that is no smaller.
FUNCTION State in_unit(State s, Real unit) {
    const Real ratio = s.unit * PER_UNIT(unit);
    s.unit = unit;
    s.squares = s.squares * ratio * ratio;
    EACH_COMPONENT(c) s.mean[c] *= ratio;
    return s;
}

FUNCTION State join(State a, State b) {
    const Real count = a.count + b.count, share = b.count / (count > 0 ? count : 1);
    const Real unit = LARGER(a.unit, b.unit), weight = a.count * share;
    a = in_unit(a, unit), b = in_unit(b, unit);
    State s = {count, unit, a.squares + b.squares, {0}};
    EACH_COMPONENT(c) {
        const Real apart = b.mean[c] - a.mean[c];
        s.mean[c] = a.mean[c] + apart * share;
        s.squares += apart * (apart * weight);
    }
    return s;
}

FUNCTION State then(State a, State b) { return join(a, b); }

FUNCTION Result finish(State s, Position count, Real correction) {
    const Real spread = SPREAD(4 * s.squares / ((Real)count - correction), s.unit);
    return RESULT(spread);
}

#elif defined(SHRUNK)

// A mean. The second sum, of values that are divided by a power of two, stands in for the first
// where that has overflowed.
typedef struct { Value plain, shrunk; } State;

FUNCTION State empty() { State s = {IDENTITY, IDENTITY}; return s; }

FUNCTION State single(Element x, Position at, Element origin) {
    const Value value = VALUE(x);
    State s = {value, SHRUNK(value)};
    return s;
}

FUNCTION State join(State a, State b) {
    State s = {COMBINE(a.plain, b.plain), COMBINE(a.shrunk, b.shrunk)};
    return s;
}

FUNCTION State then(State a, State b) { return join(a, b); }

FUNCTION Result finish(State s, Position count, Real correction) {
    const bool fits = IS_FINITE(s.plain);
    const Value total = fits ? s.plain : s.shrunk, mean = FINISH(total, count);
    const Value restored = fits ? mean : RESTORED(mean);
    return RESULT(restored);
}

#else

typedef Total State;

FUNCTION State empty() { return IDENTITY; }
FUNCTION State single(Element x, Position at, Element origin) { return TERM(VALUE(x)); }
FUNCTION State join(State a, State b) { return NORMAL(COMBINE(a, b)); }
FUNCTION State then(State a, State b) { return join(a, b); }

#if defined(TAKES_SEVERAL) && defined(SEVERAL)
// A product, whose mantissa has room for four factors.
FUNCTION State several(const Element* x, const bool* used, int count, Element origin) {
    State s = IDENTITY;
    i32 exponent = 0;  // It fits, and a processor adds twice as many at once.
    EACH_OF_SEVERAL(i) {
        if (i && i % 4 == 0) {
            s = TERM(s.mantissa);
            exponent += (i32)s.exponent;
        }
        const State factor = TERM(used[i] ? VALUE(x[i]) : ONE_VALUE);
        s = i ? COMBINE(s, factor) : factor;
        exponent += (i32)factor.exponent;
    }
    s.exponent = exponent;
    return s;
}
#endif

FUNCTION Result finish(State s, Position count, Real correction) {
    const Value total = FINISH(s, count);
    return RESULT(total);
}

#endif
