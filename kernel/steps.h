// Running one step: a term table, or a dense product in blocks that stay in registers.

#pragma once

#include "range.h"

namespace jbn {
namespace {

// `A` is the type of the first operand's entries: S::Number, or S::Shared.
template <class S, class A, bool kMaximizes>
class StepRunner {
  using V = typename S::Lanes;
  using Number = typename S::Number;

  // Other arithmetics have too many parts to keep a block in registers. AVX-512 has twice the registers of the rest.
  static constexpr bool kIsPlainSum = !S::kIsWide && !S::kIsDual && !kMaximizes;
  static constexpr std::size_t kBlockRows = kIsPlainSum ? 4 : S::kIsWide ? 1 : 2;
  static constexpr std::size_t kBlockColumns = kIsPlainSum && sizeof(V) < 64 ? 3 : kBlockRows;

  // Long sums are added in pieces, which bounds their rounding error, and keeps a dense step's operands in cache.
  static constexpr std::size_t kPiece = 128;

 public:
  static void run(const Step& step, const A* a, const Number* b, Number* out, Range<V>* ranges, Doubt<V>& doubt) {
    StepRunner runner(a, b, out, Rescaler<S>(ranges[step.a], ranges[step.b], doubt));
    if (step.form == Form::kPackedTerms) {
      runner.terms<1>(step.indices);
    } else if (step.form == Form::kTerms) {
      runner.terms<2>(step.indices);
    } else {
      runner.dense(step.indices.data);
    }
    runner.rescale_.finish(ranges[step.out], doubt);
  }

 private:
  JBN_INLINE StepRunner(const A* a, const Number* b, Number* out, Rescaler<S> rescale)
      : a_(a), b_(b), out_(out), rescale_(rescale) {}

  JBN_INLINE static Number with_term(Number sum, A a, Number b) {
    if constexpr (kMaximizes) {
      return maximum(sum, a * b);
    } else {
      return sum + a * b;
    }
  }

  JBN_INLINE static Number joined(Number first, Number second) {
    if constexpr (kMaximizes) {
      return maximum(first, second);
    } else {
      return first + second;
    }
  }

  // A term takes `kWords`: one if its two entries are packed, or else two.
  template <std::size_t kWords>
  JBN_INLINE Number with_term_at(Number sum, const Word* term) const {
    if constexpr (kWords == 1) {
      return with_term(sum, a_[*term & 0xFFFF], b_[*term >> 16]);
    } else {
      return with_term(sum, a_[term[0]], b_[term[1]]);
    }
  }

  template <std::size_t kWords>
  JBN_INLINE void terms(Words runs) {
    for (const Word* at = runs.begin(); at != runs.end();) {
      const std::size_t fan = at[0], count = at[1];
      at += 2;
      if (kIsPlainSum && fan == 1) {
        at = short_sums<kWords, 1>(at, count);
      } else if (kIsPlainSum && fan == 2) {
        at = short_sums<kWords, 2>(at, count);
      } else if (kIsPlainSum && fan == 3) {
        at = short_sums<kWords, 3>(at, count);
      } else if (kIsPlainSum && fan == 4) {
        at = short_sums<kWords, 4>(at, count);
      } else {
        at = sums<kWords>(at, fan, count);
      }
    }
  }

  template <std::size_t kWords, std::size_t kFan>
  JBN_INLINE const Word* short_sums(const Word* at, std::size_t count) {
    for (; count > 0; --count, at += 1 + kFan * kWords) {
      Number total = S::zero();
      JBN_UNROLL for (std::size_t i = 0; i < kFan; ++i) total = with_term_at<kWords>(total, at + 1 + i * kWords);
      out_[*at] = rescale_(total);
    }
    return at;
  }

  // Each addition waits for the one before, so two run abreast.
  template <std::size_t kWords>
  JBN_INLINE const Word* sums(const Word* at, std::size_t fan, std::size_t count) {
    for (; count > 0; --count) {
      Number& entry = out_[*at++];
      Number total = S::zero();
      for (std::size_t left = fan; left > 0;) {
        std::size_t length = std::min(left, kPiece);
        left -= length;
        Number even = S::zero(), odd = S::zero();
        for (; kIsPlainSum && length >= 2; length -= 2, at += 2 * kWords) {
          even = with_term_at<kWords>(even, at);
          odd = with_term_at<kWords>(odd, at + kWords);
        }
        for (; length > 0; --length, at += kWords) even = with_term_at<kWords>(even, at);
        total = joined(total, kIsPlainSum ? joined(even, odd) : even);
      }
      entry = rescale_(total);
    }
    return at;
  }

  struct Offsets {
    Word a, b, out;
  };

  struct Axis {
    const Offsets* at;
    std::size_t size;

    JBN_INLINE Axis next(std::size_t next_size) const { return {at + size, next_size}; }
    JBN_INLINE Axis from(std::size_t start) const { return {at + start, size - start}; }
    JBN_INLINE Axis first(std::size_t most) const { return {at, std::min(size, most)}; }
  };

  struct Piece {
    Axis inner;
    bool is_first, is_last;
  };

  JBN_INLINE void dense(const Word* words) {
    const Axis stack{reinterpret_cast<const Offsets*>(words + 4), words[0]};
    const Axis rows = stack.next(words[1]), columns = rows.next(words[2]), inner = columns.next(words[3]);
    for (const Offsets* s = stack.at; s != rows.at; ++s) {
      for (std::size_t i = 0; i < inner.size; i += kPiece) {
        product(*s, rows, columns, {inner.from(i).first(kPiece), i == 0, i + kPiece >= inner.size});
      }
    }
  }

  // The longer of the two axes is gone through once, so that only the smaller operand is read again and again.
  JBN_INLINE void product(Offsets s, Axis rows, Axis columns, Piece piece) {
    const std::size_t columns_at_once = rows.size < columns.size ? kBlockColumns : columns.size;
    for (std::size_t first = 0; first < columns.size; first += columns_at_once) {
      const Axis some = columns.from(first).first(columns_at_once);
      for (std::size_t r = 0; r < rows.size; r += kBlockRows) {
        for (std::size_t c = 0; c < some.size; c += kBlockColumns) {
          block<kBlockRows, kBlockColumns>(s, rows.from(r), some.from(c), piece);
        }
      }
    }
  }

  // The first kRows by kColumns results, or as many as there are.
  template <std::size_t kRows, std::size_t kColumns>
  JBN_INLINE void block(Offsets s, Axis rows, Axis columns, Piece piece) {
    if constexpr (kRows > 1 && kColumns == kBlockColumns) {
      if (rows.size < kRows) return block<kRows - 1, kColumns>(s, rows, columns, piece);
    }
    if constexpr (kColumns > 1) {
      if (columns.size < kColumns) return block<kRows, kColumns - 1>(s, rows, columns, piece);
    }
    const A* a[kRows];
    const Number* b[kColumns];
    Number totals[kRows][kColumns];
    JBN_UNROLL for (std::size_t c = 0; c < kColumns; ++c) b[c] = b_ + s.b + columns.at[c].b;
    JBN_UNROLL for (std::size_t r = 0; r < kRows; ++r) {
      a[r] = a_ + s.a + rows.at[r].a;
      JBN_UNROLL for (std::size_t c = 0; c < kColumns; ++c) totals[r][c] = S::zero();
    }
    for (const Offsets* i = piece.inner.at; i != piece.inner.at + piece.inner.size; ++i) {
      JBN_UNROLL for (std::size_t r = 0; r < kRows; ++r) {
        JBN_UNROLL for (std::size_t c = 0; c < kColumns; ++c) {
          totals[r][c] = with_term(totals[r][c], a[r][i->a], b[c][i->b]);
        }
      }
    }
    if (piece.is_first && piece.is_last) {
      JBN_UNROLL for (std::size_t r = 0; r < kRows; ++r) {
        Number* const row = out_ + s.out + rows.at[r].out;
        JBN_UNROLL for (std::size_t c = 0; c < kColumns; ++c) row[columns.at[c].out] = rescale_(totals[r][c]);
      }
      return;
    }
    Number held[kRows * kColumns];
    JBN_UNROLL for (std::size_t i = 0; i < kRows * kColumns; ++i) held[i] = totals[i / kColumns][i % kColumns];
    rescale_ = add_piece(held, out_ + s.out, rows.first(kRows), columns.first(kColumns), piece, rescale_);
  }

  __attribute__((noinline)) static Rescaler<S> add_piece(const Number* totals, Number* out, Axis rows, Axis columns,
                                                         Piece piece, Rescaler<S> rescale) {
    for (const Offsets* r = rows.at; r != rows.at + rows.size; ++r) {
      for (const Offsets* c = columns.at; c != columns.at + columns.size; ++c, ++totals) {
        Number& entry = out[std::size_t{r->out} + c->out];
        const Number total = piece.is_first ? *totals : joined(entry, *totals);
        entry = piece.is_last ? rescale(total) : total;
      }
    }
    return rescale;
  }

  const A* a_;
  const Number* b_;
  Number* out_;
  Rescaler<S> rescale_;
};

}  // namespace
}  // namespace jbn
