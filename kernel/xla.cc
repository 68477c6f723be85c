// The kernel as a custom call of XLA, which lends it its threads.

#include <exception>

#include "allocation.h"
#include "job.h"
#include "xla/ffi/api/ffi.h"

namespace jbn {
namespace {

namespace ffi = xla::ffi;

Type type_of(ffi::DataType type) {
  switch (type) {
    case ffi::DataType::S8:
      return Type::kInt8;
    case ffi::DataType::S16:
      return Type::kInt16;
    case ffi::DataType::S32:
      return Type::kInt32;
    case ffi::DataType::F32:
      return Type::kFloat32;
    case ffi::DataType::F64:
      return Type::kFloat64;
    default:
      return Type::kOther;
  }
}

Array array_of(const ffi::AnyBuffer& buffer) {
  const auto shape = buffer.dimensions();
  require(shape.size() == 1 || shape.size() == 2, "an array has neither one axis nor two");
  const auto rows = static_cast<std::size_t>(shape.size() == 2 ? shape[0] : 1);
  return {buffer.untyped_data(), type_of(buffer.element_type()), rows, static_cast<std::size_t>(shape.back()),
          shape.back()};
}

ffi::Error contract(ffi::ThreadPool pool, ffi::Buffer<ffi::U32> program, ffi::AnyBuffer tables, ffi::AnyBuffer weights,
                    ffi::AnyBuffer codes, ffi::AnyBuffer scale, ffi::AnyBuffer direction, std::int32_t along,
                    ffi::Result<ffi::AnyBuffer> value, ffi::Result<ffi::AnyBuffer> gradient) {
  try {
    prefer_huge_pages(gradient->untyped_data(), gradient->size_bytes());
    const Job job{nullptr,         source_of(along),    array_of(tables), array_of(weights),  array_of(codes),
                  array_of(scale), array_of(direction), array_of(*value), array_of(*gradient)};
    const auto start = [&](std::function<void()> task) { pool.Schedule(std::move(task)); };
    run({program.typed_data(), program.element_count()}, job,
        {static_cast<std::size_t>(pool.num_threads()), start, {}});
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "jbn's CPU kernel is out of memory. Lower memory_budget."};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(error.what());
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kHandler, contract,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Arg<ffi::Buffer<ffi::U32>>()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .Attr<std::int32_t>("along")
                           .Ret<ffi::AnyBuffer>()
                           .Ret<ffi::AnyBuffer>());

}  // namespace

void* xla_handler() { return reinterpret_cast<void*>(kHandler); }

}  // namespace jbn
