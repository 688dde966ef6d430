// Nearly all tensors are made by two functions, which know shape and dtype before they allocate.
#include <array>

#include "interpose/export.h"
#include "interpose/pools/pytorch/hooks.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::pytorch {
namespace {

using recorder::PendingTensor;

struct Dtype {
  const char* name;
  uint64_t bytes;
};

// In the order of c10::ScalarType, which only ever grows at its end.
constexpr Dtype kDtypes[] = {{"uint8", 1},
                             {"int8", 1},
                             {"int16", 2},
                             {"int32", 4},
                             {"int64", 8},
                             {"float16", 2},
                             {"float32", 4},
                             {"float64", 8},
                             {"complex32", 4},
                             {"complex64", 8},
                             {"complex128", 16},
                             {"bool", 1},
                             {"qint8", 1},
                             {"quint8", 1},
                             {"qint32", 4},
                             {"bfloat16", 2},
                             {"quint4x2", 1},
                             {"quint2x4", 1},
                             {"bits1x8", 1},
                             {"bits2x4", 1},
                             {"bits4x2", 1},
                             {"bits8", 1},
                             {"bits16", 2},
                             {"float8_e5m2", 1},
                             {"float8_e4m3fn", 1},
                             {"float8_e5m2fnuz", 1},
                             {"float8_e4m3fnuz", 1},
                             {"uint16", 2},
                             {"uint32", 4},
                             {"uint64", 8},
                             {"uint1", 1},
                             {"uint2", 1},
                             {"uint3", 1},
                             {"uint4", 1},
                             {"uint5", 1},
                             {"uint6", 1},
                             {"uint7", 1},
                             {"int1", 1},
                             {"int2", 1},
                             {"int3", 1},
                             {"int4", 1},
                             {"int5", 1},
                             {"int6", 1},
                             {"int7", 1},
                             {"float8_e8m0fnu", 1},
                             {"float4_e2m1fn_x2", 1}};

struct Extents {
  const int64_t* data;
  size_t count;
};

Handle (*real_empty)(Extents, Word, Word, Word, Word) = nullptr;
Handle (*real_empty_strided)(Extents, Extents, Word, Word, Word) = nullptr;

template <class Make>
Handle with_pending_tensor(Extents shape, Word scalar_type, const Make& make) {
  const auto index = static_cast<uint8_t>(scalar_type);
  const bool known = index < std::size(kDtypes);
  const Dtype& dtype = kDtypes[known ? index : 0];
  const PendingTensor tensor{{shape.data, shape.count}, dtype.name, dtype.bytes};
  const recorder::ScopedSlot pending(recorder::thread_slots.tensor, known ? &tensor : nullptr);
  return make();
}

Handle on_empty(Extents shape, Word allocator, Word keys, Word scalar_type, Word format) {
  return with_pending_tensor(shape, scalar_type,
                             [&] { return real_empty(shape, allocator, keys, scalar_type, format); });
}

Handle on_empty_strided(Extents shape, Extents strides, Word allocator, Word keys, Word scalar_type) {
  return with_pending_tensor(shape, scalar_type,
                             [&] { return real_empty_strided(shape, strides, allocator, keys, scalar_type); });
}

}  // namespace

bool hook_shapes() {
  const LoadedLibrary torch_cuda("libtorch_cuda.so");
  return torch_cuda.redirect_import(
             "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE"
             "St8optionalINS1_12MemoryFormatEE",
             on_empty, real_empty) &&
         torch_cuda.redirect_import(
             "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_"
             "10ScalarTypeE",
             on_empty_strided, real_empty_strided);
}

}  // namespace whyoom::interpose::pytorch
