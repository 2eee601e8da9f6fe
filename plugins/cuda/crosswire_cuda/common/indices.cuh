// An index from an array, counted from the front. One out of range is left for the host to raise.

FUNCTION bool resolve(i64& index, i64 length, Pack<i64, 2>* bad_index) {
    if (index < -length || index >= length) {
        *bad_index = {{index, length}};
        return false;
    }
    if (index < 0) index += length;
    return true;
}
