// Keeping plain floats within their range.
//
// In each lane a tensor has one exponent for all its entries, and is stored with its largest near 2^kTop. Its smallest
// entry other than zero is tracked, so a step knows beforehand whether any product could underflow. If one could, or a
// sum overflows, that lane is doubtful, and its case runs again in a wider arithmetic. Every other result has full
// relative precision, and a zero is a true zero. Scaling by powers of two rounds nothing.

#pragma once

#include "numbers.h"

namespace jbn {
namespace {

// It leaves room for the products of two tensors, and for long sums of those.
template <class V>
constexpr int kTop = sizeof(Real<V>) == 4 ? 46 : 400;

template <class V>
struct Range {
  V low, high, exponent;

  JBN_INLINE static Range empty(int top) { return {power_of_two(splat<V>(top)), V{}, V{}}; }

  // One less than the bits of zero is NaN, which `smaller` passes over.
  JBN_INLINE void include(V x) {
    low = smaller(bit_cast<V>(bit_cast<Bits<V>>(x) - 1), low);
    high = larger(x, high);
  }

  JBN_INLINE void include(Dual<V> x) {
    include(x.value);
    include(magnitude(x.tangent));
  }
};

// The power of two that brings `high` to 2^top, or the largest that there is.
template <class V>
JBN_INLINE V factor_for(V high, int top) {
  const auto bits_of = [](int exponent) { return static_cast<Real<Bits<V>>>(exponent + kBias<V>) << kFractionBits<V>; };
  const V bounded = larger(high, bit_cast<V>(splat<Bits<V>>(bits_of(top - kBias<V>))));
  return bit_cast<V>(bits_of(top) + bits_of(0) - (bit_cast<Bits<V>>(bounded) & bits_of(kBias<V> + 1)));
}

// A lane is doubtful once the smallest magnitude that it has met is below the normal numbers.
template <class V>
struct Doubt {
  V least;

  JBN_INLINE Doubt() : least(splat<V>(1)) {}
  JBN_INLINE void include(V low) { least = smaller(low, least); }
  JBN_INLINE bool holds_in(std::size_t lane) const { return lane_of(least, lane) < Limits<V>::min(); }
};

// Turns the sums of a step into the entries that it stores.
template <class S, bool = S::kIsWide>
class Rescaler {
  using V = typename S::Lanes;

 public:
  // A doubtful lane goes on with zeros, since subnormal numbers are slow.
  JBN_INLINE Rescaler(const Range<V>& a, const Range<V>& b, Doubt<V>& doubt) {
    const V low = a.low * b.low, factor = factor_for(a.high * b.high, kTop<V>);
    doubt.include(low);
    factor_ = low < Limits<V>::min() ? V{} : factor;
    sums_ = Range<V>::empty(2 * kTop<V>);
    sums_.exponent = a.exponent + b.exponent - exponent_of(factor);
  }

  JBN_INLINE typename S::Number operator()(typename S::Number sum) {
    sums_.include(sum);
    return each_part(sum, [factor = factor_](V part) { return part * factor; });
  }

  JBN_INLINE void finish(Range<V>& out, Doubt<V>& doubt) const {
    const V high = sums_.high * factor_;
    out = {high > 0 ? sums_.low * factor_ : power_of_two(splat<V>(kTop<V>)), high, sums_.exponent};
    doubt.include(sums_.high > Limits<V>::max() ? V{} : sums_.low * factor_);
  }

 private:
  V factor_;
  Range<V> sums_;
};

template <class S>
class Rescaler<S, true> {
  using V = typename S::Lanes;

 public:
  JBN_INLINE Rescaler(const Range<V>& /*a*/, const Range<V>& /*b*/, Doubt<V>& /*doubt*/) {}
  JBN_INLINE typename S::Number operator()(typename S::Number sum) const { return normalized(sum); }
  JBN_INLINE void finish(Range<V>& /*out*/, Doubt<V>& /*doubt*/) const {}
};

}  // namespace
}  // namespace jbn
