// Uninitialised memory that starts at a cache line.

#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace jbn {

// Huge pages take far fewer faults to fill, and far fewer misses to read.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{1} << 21;
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr) madvise(data, bytes - bytes % kHugePage, MADV_HUGEPAGE);
#endif
}

class Memory {
 public:
  explicit Memory(std::size_t bytes) : block_(std::malloc(bytes + kLine)), data_(block_) {
    if (block_ == nullptr) throw std::bad_alloc();
    std::size_t room = bytes + kLine;
    prefer_huge_pages(std::align(kLine, bytes, data_, room), bytes);
  }
  ~Memory() { std::free(block_); }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  static constexpr std::size_t kLine = 64;
  void* block_;
  void* data_;
};

}  // namespace jbn
