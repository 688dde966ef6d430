// Arrays and mipmapped arrays: device memory with a handle and no address.
#include <algorithm>
#include <bit>
#include <memory>

#include "tests/sim/driver/driver.h"

namespace sim::driver {
namespace {

struct Array {
  CUDA_ARRAY3D_DESCRIPTOR shape;
  Kind kind;
  CUcontext context;
  uint64_t bytes;
  uint64_t charged;
  Physical* backing = nullptr;
};

using Arrays = std::map<const void*, std::unique_ptr<Array>>;

Array* Find(const void* handle) {
  const auto entry = Global<Arrays>().find(handle);
  return entry == Global<Arrays>().end() ? nullptr : entry->second.get();
}

uint64_t ChannelBytes(CUarray_format format) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      return 0;
  }
}

// Zero for an invalid shape.
uint64_t SizeOf(const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  constexpr size_t kLargestSide = 1 << 17;
  const size_t side = std::max({shape.Width, shape.Height, shape.Depth});
  if (shape.Width == 0 || side > kLargestSide || shape.NumChannels > 4) return 0;
  const bool has_layers = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
  const auto at = [](size_t extent, unsigned level) { return std::max<size_t>(extent >> level, 1); };
  uint64_t elements = 0;
  for (unsigned level = 0; level < std::clamp<unsigned>(levels, 1, std::bit_width(side)); ++level) {
    elements += at(shape.Width, level) * at(shape.Height, level) * at(shape.Depth, has_layers ? 0 : level);
  }
  return elements * shape.NumChannels * ChannelBytes(shape.Format);
}

template <class Handle>
CUresult Create(Handle* handle, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels, Kind kind = Kind::kArray) {
  if (const CUresult error = CheckContext()) return error;
  const uint64_t bytes = shape ? SizeOf(*shape, levels) : 0;
  if (!handle || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  const int device = CurrentContext()->device;
  const bool mapped_later = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
  const uint64_t charged = mapped_later || kind == Kind::kImported ? 0 : RoundUp(bytes, kPage);
  if (!Charge(device, charged)) return Refuse(kind, device, bytes);
  auto* array = new Array{*shape, kind, CurrentContext(), bytes, charged};
  Global<Arrays>()[array].reset(array);
  *handle = reinterpret_cast<Handle>(array);
  return Record(mapped_later ? Op::kOther : Op::kAlloc, kind, device, AddressOf(array), bytes);
}

void Release(const Array& array) {
  if (array.backing) ReleasePhysical(array.backing);
  Refund(array.context->device, array.charged);
  const bool was_allocated = array.charged || array.kind == Kind::kImported;
  Record(was_allocated ? Op::kFree : Op::kOther, array.kind, array.context->device, AddressOf(&array), array.bytes);
}

CUresult Destroy(const void* handle) {
  const Lock lock;
  const Array* array = Find(handle);
  if (!array) return CUDA_ERROR_INVALID_HANDLE;
  Release(*array);
  Global<Arrays>().erase(handle);
  return CUDA_SUCCESS;
}

CUresult GetRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, const void* handle) {
  const Lock lock;
  const Array* array = Find(handle);
  if (!array || !(array->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING)) return CUDA_ERROR_INVALID_VALUE;
  return Answer(requirements, {RoundUp(array->bytes, kPage), kPage, {}});
}

}  // namespace

void FreeArraysOf(CUcontext context) {
  std::erase_if(Global<Arrays>(), [&](const auto& entry) {
    if (entry.second->context == context) Release(*entry.second);
    return entry.second->context == context;
  });
}

namespace api {

CUresult ArrayCreate(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* flat) {
  if (!flat) return CUDA_ERROR_INVALID_VALUE;
  const CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
  return Create(array, &shape, 1);
}

CUresult Array3DCreate(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) { return Create(array, shape, 1); }

CUresult MipmappedArrayCreate(CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return Create(array, shape, levels);
}

CUresult ExternalMemoryGetMappedMipmappedArray(CUmipmappedArray* array, CUexternalMemory memory,
                                               const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC* mapping) {
  if (!memory || !mapping) return CUDA_ERROR_INVALID_VALUE;
  return Create(array, &mapping->arrayDesc, mapping->numLevels, Kind::kImported);
}

CUresult ArrayDestroy(CUarray array) { return Destroy(array); }
CUresult MipmappedArrayDestroy(CUmipmappedArray array) { return Destroy(array); }

CUresult Array3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR* shape, CUarray handle) {
  const Lock lock;
  const Array* array = Find(handle);
  return array ? Answer(shape, array->shape) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult ArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, CUarray array, CUdevice) {
  return GetRequirements(requirements, array);
}

CUresult MipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS* requirements, CUmipmappedArray array,
                                             CUdevice) {
  return GetRequirements(requirements, array);
}

// An array has one backing at a time, whichever part of it the mapping names.
CUresult MemMapArrayAsync(CUarrayMapInfo* mappings, unsigned count, CUstream) {
  const Lock lock;
  for (const CUarrayMapInfo& mapping : std::span(mappings, count)) {
    Array* array = Find(mapping.resource.array);
    if (!array || array->charged) return CUDA_ERROR_INVALID_VALUE;
    const bool maps = mapping.memOperationType == CU_MEM_OPERATION_TYPE_MAP;
    Physical* backing = maps ? RetainPhysical(mapping.memHandle.memHandle) : nullptr;
    if (maps && !backing) return CUDA_ERROR_INVALID_VALUE;
    if (array->backing) ReleasePhysical(array->backing);
    array->backing = backing;
  }
  return CUDA_SUCCESS;
}

}  // namespace api
}  // namespace sim::driver
