// The partial result of a reduction, in the C that CUDA C++ and OpenCL C share.
// accumulator.py defines the types and macros that it uses. A kernel gets, for every reduction:
//   State empty()                            of no elements
//   State single(x, position, origin)        of one; origin is the first element of its reduction
//   State then(a, b)                         of both, where all of b's positions follow a's
//   State join(a, b)                         of both, in any order
//   Result finish(state, count, correction)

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

// Chan's update, on distances from the origin so that a large mean costs no digits. Where the
// counts are known at compile time, as within a vector, its division folds away.
#ifndef RATIO  // A dialect may have a cheaper division, good to 2 ulp.
#define RATIO(a, b) ((a) / (b))
#endif

typedef struct { Real count, re, im, squares; } State;

FUNCTION State empty() { State s = {0, 0, 0, 0}; return s; }

FUNCTION State single(Element x, Position at, Element origin) {
    const Value value = VALUE(x), from = VALUE(origin);
    const Real re = RE(value) - RE(from), im = IM(value) - IM(from);
    State s = {1, re, im, IS_COMPLEX ? (re - re) + (im - im) : re - re};  // NaN unless finite
    return s;
}

FUNCTION State join(State a, State b) {
    const Real count = a.count + b.count, share = RATIO(b.count, count > 0 ? count : 1);
    const Real re = b.re - a.re, im = b.im - a.im, weight = a.count * share;
    State s = {count, a.re + re * share, 0, a.squares + b.squares + re * (re * weight)};
    if (IS_COMPLEX) {
        s.im = a.im + im * share;
        s.squares += im * (im * weight);
    }
    return s;
}

FUNCTION State then(State a, State b) { return join(a, b); }

FUNCTION Result finish(State s, Position count, Real correction) {
    const Real spread = SPREAD(s.squares / ((Real)count - correction));
    return RESULT(spread);
}

#else

typedef Value State;

FUNCTION State empty() { return IDENTITY; }
FUNCTION State single(Element x, Position at, Element origin) { return VALUE(x); }
FUNCTION State join(State a, State b) { return COMBINE(a, b); }
FUNCTION State then(State a, State b) { return join(a, b); }

FUNCTION Result finish(State s, Position count, Real correction) {
    const Value total = FINISH(s, count);
    return RESULT(total);
}

#endif
