// What the two kinds of attention on pairs of float16 share.

// Neighbouring threads that read the same keys halve the time of a load from shared memory on NVIDIA's cards.
layout(constant_id = 9) const uint LANE_STRIDE = 2;

// A weight is at most 2^MOST_WEIGHT. When the reference rises, it puts the highest near 2^RISEN_WEIGHT. In HALVES,
// weights and values are scaled so that a tile's sum stays below 2^15.
const uint MOST_KEYS = 64; // in a tile
#ifdef HALVES
const float MOST_WEIGHT = 5, RISEN_WEIGHT = 2, VALUE_SCALE = exp2(-MOST_WEIGHT) / MOST_KEYS;
#else
const float MOST_WEIGHT = HEADROOM, RISEN_WEIGHT = PEAK, VALUE_SCALE = 1;
#endif
