#include "interpose/cuda/array_size.h"

#include <algorithm>

#include "trace_format/event.h"

namespace whyoom::interpose {
namespace {

bool between(CUarray_format format, CUarray_format first, CUarray_format last) {
  return format >= first && format <= last;
}

uint64_t bits_per_element(CUarray_format format, uint64_t channels) {
  switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 32 * channels;
    case CU_AD_FORMAT_BC1_UNORM:
    case CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM:
    case CU_AD_FORMAT_BC4_SNORM:
      return 4;
    case CU_AD_FORMAT_NV12:
#if CUDA_VERSION >= 13020
    case CU_AD_FORMAT_UINT8_SEMIPLANAR_420:
    case CU_AD_FORMAT_UINT8_PLANAR_420:
#endif
      return 12;
    case CU_AD_FORMAT_NV16:
    case CU_AD_FORMAT_YUY2:
#if CUDA_VERSION >= 13020
    case CU_AD_FORMAT_UINT8_PACKED_422:
    case CU_AD_FORMAT_UINT8_SEMIPLANAR_422:
    case CU_AD_FORMAT_UINT8_PLANAR_422:
#endif
      return 16;
    case CU_AD_FORMAT_P010:
    case CU_AD_FORMAT_P016:
#if CUDA_VERSION >= 13020
    case CU_AD_FORMAT_UINT16_SEMIPLANAR_420:
    case CU_AD_FORMAT_UINT16_PLANAR_420:
#endif
      return 24;
    case CU_AD_FORMAT_P210:
    case CU_AD_FORMAT_P216:
    case CU_AD_FORMAT_Y210:
    case CU_AD_FORMAT_Y216:
    case CU_AD_FORMAT_Y410:
    case CU_AD_FORMAT_UNORM_INT_101010_2:
#if CUDA_VERSION >= 13020
    case CU_AD_FORMAT_UINT16_SEMIPLANAR_422:
    case CU_AD_FORMAT_UINT16_PLANAR_422:
#endif
      return 32;
    case CU_AD_FORMAT_Y416:
    case CU_AD_FORMAT_Y444_PLANAR10:
    case CU_AD_FORMAT_YUV444_16bit_SemiPlanar:
#if CUDA_VERSION >= 13020
    case CU_AD_FORMAT_UINT16_SEMIPLANAR_444:
    case CU_AD_FORMAT_UINT16_PLANAR_444:
#endif
      return 16 * channels;
    default:
      if (between(format, CU_AD_FORMAT_BC2_UNORM, CU_AD_FORMAT_BC7_UNORM_SRGB)) return 8;
      if (between(format, CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X4) ||
          between(format, CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X4)) {
        return 16 * channels;
      }
      return 8 * channels;
  }
}

}  // namespace

uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned mipmap_levels) {
  // These are backed by virtual-memory handles, which are counted when they are created.
  if ((array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool depth_counts_layers = (array.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
  const uint64_t tile = between(array.Format, CU_AD_FORMAT_BC1_UNORM, CU_AD_FORMAT_BC7_UNORM_SRGB) ? 4 : 1;
  uint64_t bits = 0;
  for (unsigned level = 0; level < std::clamp(mipmap_levels, 1U, 32U); ++level) {
    const auto at_level = [&](uint64_t extent) { return std::max<uint64_t>(extent >> level, 1); };
    const uint64_t depth = depth_counts_layers ? std::max<uint64_t>(array.Depth, 1) : at_level(array.Depth);
    bits += round_up(at_level(array.Width), tile) * round_up(at_level(array.Height), tile) * depth *
            bits_per_element(array.Format, array.NumChannels);
    const uint64_t longest = std::max({at_level(array.Width), at_level(array.Height), depth_counts_layers ? 1 : depth});
    if (longest == 1) break;
  }
  return bits / 8;
}

}  // namespace whyoom::interpose
