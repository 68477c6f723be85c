// The numbers that fill a slot. V is a float or a vector of them, with a lane for each case.

#pragma once

#include "standard.h"

namespace jbn {
namespace {

template <class T, std::size_t kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));  // NOLINT(modernize-use-using): GCC needs it so.
};
template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};
template <class T, std::size_t kCount>
using Vector = typename VectorOf<T, kCount>::Type;

template <class V, class = void>
struct RealOf {
  using Type = V;
};
template <class V>
struct RealOf<V, std::void_t<decltype(std::declval<V>()[0])>> {
  using Type = std::decay_t<decltype(std::declval<V>()[0])>;
};
template <class V>
using Real = typename RealOf<V>::Type;
template <class V>
using Limits = std::numeric_limits<Real<V>>;

template <class V>
constexpr std::size_t kLanes = sizeof(V) / sizeof(Real<V>);

template <class V>
using Bits = Vector<std::conditional_t<sizeof(Real<V>) == 4, std::uint32_t, std::uint64_t>, kLanes<V>>;

template <class To, class From>
JBN_INLINE To bit_cast(From x) {
  return __builtin_bit_cast(To, x);
}

template <class V, class T>
JBN_INLINE V splat(T x) {
  return static_cast<Real<V>>(x) - V{};
}

// Converts each lane, or repeats a scalar.
template <class To, class From>
JBN_INLINE To convert(From x) {
  if constexpr (kLanes<From> == 1) {
    return splat<To>(x);
  } else {
    return __builtin_convertvector(x, To);
  }
}

template <class V>
JBN_INLINE Real<V> lane_of(V x, [[maybe_unused]] std::size_t lane) {
  if constexpr (kLanes<V> == 1) {
    return x;
  } else {
    return x[lane];
  }
}

template <class V>
JBN_INLINE V read(const void* from) {
  V x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class V, class Function>
JBN_INLINE V by_lane(Function function) {
  Real<V> lanes[kLanes<V>];
  for (std::size_t lane = 0; lane < kLanes<V>; ++lane) lanes[lane] = static_cast<Real<V>>(function(lane));
  return read<V>(lanes);
}

// If either is NaN, these two give the second, as the processor's instructions do.
template <class V>
JBN_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}
template <class V>
JBN_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
JBN_INLINE V clamped(V x, int low, int high) {
  return smaller(larger(x, splat<V>(low)), splat<V>(high));
}

template <class V>
constexpr int kFractionBits = Limits<V>::digits - 1;
template <class V>
constexpr int kBias = Limits<V>::max_exponent - 1;

// Adding this to a small whole number leaves that number in the lowest bits.
template <class V>
constexpr auto kMagic = static_cast<Real<V>>(std::uint64_t{1} << kFractionBits<V>);

template <class V>
JBN_INLINE V magnitude(V x) {
  return bit_cast<V>(bit_cast<Bits<V>>(x) & ~bit_cast<Bits<V>>(-V{}));
}

// floor(log2(x)) of a number that has no sign. Zero gives -kBias.
template <class V>
JBN_INLINE V exponent_of(V x) {
  const Bits<V> field = bit_cast<Bits<V>>(x) >> kFractionBits<V>;
  return bit_cast<V>(field | bit_cast<Bits<V>>(splat<V>(kMagic<V>))) - (kMagic<V> + kBias<V>);
}

// For a whole exponent from -kBias, which gives zero, to kBias.
template <class V>
JBN_INLINE V power_of_two(V exponent) {
  return bit_cast<V>(bit_cast<Bits<V>>(exponent + (kMagic<V> + kBias<V>)) << kFractionBits<V>);
}

template <class V>
JBN_INLINE V maximum(V a, V b) {
  return a != a ? a : larger(a, b);  // NOLINT(misc-redundant-expression): NaN wins.
}

// mantissa * 2^exponent, in float64. It has no limit of range, and unlike a logarithm it keeps a sign.
template <class V>
struct Wide {
  V mantissa, exponent;
};

// Zero takes an exponent below any other, so that it never sets the scale of a sum.
constexpr double kExponentOfZero = -1e300;

template <class V>
JBN_INLINE Wide<V> normalized(Wide<V> x) {
  const V shift = clamped(exponent_of(magnitude(x.mantissa)), -1022, 1022);
  return {x.mantissa * power_of_two(-shift), x.mantissa == 0 ? splat<V>(kExponentOfZero) : x.exponent + shift};
}

template <class V>
JBN_INLINE V aligned(Wide<V> x, V exponent) {
  return x.mantissa * power_of_two(larger(x.exponent - exponent, splat<V>(-1023)));
}

template <class A, class V>
JBN_INLINE Wide<V> operator*(Wide<A> a, Wide<V> b) {
  return {a.mantissa * b.mantissa, a.exponent + b.exponent};
}

template <class V>
JBN_INLINE Wide<V> operator+(Wide<V> a, Wide<V> b) {
  const V top = larger(a.exponent, b.exponent);
  return {aligned(a, top) + aligned(b, top), top};
}

template <class V>
JBN_INLINE Wide<V> maximum(Wide<V> a, Wide<V> b) {
  const V top = larger(a.exponent, b.exponent);
  return {maximum(aligned(a, top), aligned(b, top)), top};
}

// A value, with its derivative along a direction.
template <class N>
struct Dual {
  N value, tangent;
};

template <class A, class N>
JBN_INLINE Dual<N> operator*(Dual<A> a, Dual<N> b) {
  return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
}

template <class N>
JBN_INLINE Dual<N> operator+(Dual<N> a, Dual<N> b) {
  return {a.value + b.value, a.tangent + b.tangent};
}

template <class N>
JBN_INLINE Dual<N> normalized(Dual<N> x) {
  return {normalized(x.value), normalized(x.tangent)};
}

template <class N>
JBN_INLINE N value_of(N x) {
  return x;
}
template <class N>
JBN_INLINE N value_of(Dual<N> x) {
  return x.value;
}

// Applies a function to a number, or to both parts of a dual one.
template <class N, class Function>
JBN_INLINE auto each_part(N x, Function function) {
  return function(x);
}
template <class N, class Function>
JBN_INLINE auto each_part(Dual<N> x, Function function) {
  return Dual<decltype(function(x.value))>{function(x.value), function(x.tangent)};
}

// One of the number systems that a program can run in.
template <class V, bool kWide, bool kDual>
struct System {
  using Lanes = V;
  static constexpr bool kIsWide = kWide, kIsDual = kDual;

  template <class N>
  using WithTangent = std::conditional_t<kDual, Dual<N>, N>;
  template <class U>
  using NumberOf = WithTangent<std::conditional_t<kWide, Wide<U>, U>>;

  using Number = NumberOf<V>;
  using Shared = NumberOf<Real<V>>;  // An entry of a table that all cases share.

  JBN_INLINE static Number zero() {
    if constexpr (kWide) {
      return each_part(WithTangent<V>{}, [](V x) { return Wide<V>{x, splat<V>(kExponentOfZero)}; });
    } else {
      return Number{};
    }
  }
};

}  // namespace
}  // namespace jbn
