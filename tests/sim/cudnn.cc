// The stand-in cuDNN, for TensorFlow and XLA. Each graph of operations has two engines: the preferred one needs a
// workspace, and the other none. Arguments that mean nothing here are left off the end.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <span>

struct Handle {
  cudaStream_t stream = nullptr;
};

// What a descriptor is given, it passes on to those that are built from it.
struct Descriptor {
  int64_t elements = 0;  // of the largest tensor
  int64_t engine = 0;
};

namespace {

enum Status { kSuccess = 0, kNotInitialized = 1001, kExecutionFailed = 5000 };
enum Attribute {
  kHeuristicResults = 202,
  kConfigurationEngine = 300,
  kConfigurationWorkspace = 303,
  kPlanConfiguration = 401,
  kPlanWorkspace = 402,
  kEngineCount = 802,
  kTensorDimensions = 902,
  kEngineIndex = 1301,
};
constexpr int kDescriptorType = 15;
constexpr int64_t kEngines = 2;
constexpr int64_t kWorkspacePerElement = 10;
constexpr int kVersion[] = {9, 99, 0};  // a framework refuses one older than it was built with

Status Launch(const Handle* handle) {
  if (!handle) return kNotInitialized;
  return cudaLaunchKernel(handle, {}, {}, nullptr, 0, handle->stream) ? kExecutionFailed : kSuccess;
}

template <class T>
Status Answer(T* out, T value) {
  *out = value;
  return kSuccess;
}

// Returns how many values the attribute has.
int64_t Get(const Descriptor& descriptor, int attribute, int64_t room, void* out) {
  const auto number = [&](int64_t value) {
    if (room > 0) *static_cast<int64_t*>(out) = value;
    return 1;
  };
  auto* const* descriptors = static_cast<Descriptor**>(out);
  switch (attribute) {
    case kHeuristicResults:
      for (int64_t engine = 0; engine < std::min(room, kEngines); ++engine) {
        *descriptors[engine] = {descriptor.elements, engine};
      }
      return room > 0 ? std::min(room, kEngines) : kEngines;
    case kConfigurationEngine:
    case kPlanConfiguration:
      if (room > 0) *descriptors[0] = descriptor;
      return 1;
    case kConfigurationWorkspace:
    case kPlanWorkspace:
      return number(descriptor.engine == 0 ? descriptor.elements * kWorkspacePerElement : 0);
    case kEngineCount:
      return number(kEngines);
    case kEngineIndex:
      return number(descriptor.engine);
    default:
      return 0;
  }
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return kVersion[0] * 10000 + kVersion[1] * 100 + kVersion[2]; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }
int cudnnGetProperty(int part, int* value) { return Answer(value, kVersion[part % 3]); }
const char* cudnnGetErrorString() { return "an error in the simulated cuDNN"; }
void cudnnGetLastErrorString(char* text) { *text = 0; }

int cudnnCreate(Handle** handle) { return cudaFree(nullptr) ? kNotInitialized : Answer(handle, new Handle); }
int cudnnDestroy(Handle* handle) { return delete handle, kSuccess; }
int cudnnSetStream(Handle* handle, cudaStream_t stream) { return Answer(&handle->stream, stream); }
int cudnnGetStream(const Handle* handle, cudaStream_t* stream) { return Answer(stream, handle->stream); }

int cudnnBackendCreateDescriptor(int, Descriptor** descriptor) { return Answer(descriptor, new Descriptor); }
int cudnnBackendDestroyDescriptor(Descriptor* descriptor) { return delete descriptor, kSuccess; }
int cudnnBackendFinalize() { return kSuccess; }
int cudnnBackendExecute(const Handle* handle) { return Launch(handle); }

int cudnnBackendSetAttribute(Descriptor* descriptor, int attribute, int type, int64_t count, const void* values) {
  if (attribute == kEngineIndex) descriptor->engine = *static_cast<const int64_t*>(values);
  if (attribute == kTensorDimensions) {
    descriptor->elements = 1;
    for (const int64_t extent : std::span(static_cast<const int64_t*>(values), count)) descriptor->elements *= extent;
  }
  if (type != kDescriptorType) return kSuccess;
  for (const Descriptor* part : std::span(static_cast<Descriptor* const*>(values), count)) {
    if (part)
      *descriptor = {std::max(descriptor->elements, part->elements), std::max(descriptor->engine, part->engine)};
  }
  return kSuccess;
}

int cudnnBackendGetAttribute(const Descriptor* descriptor, int attribute, int, int64_t room, int64_t* count,
                             void* values) {
  const int64_t found = Get(*descriptor, attribute, values ? room : 0, values);
  return count ? Answer(count, found) : kSuccess;
}

// The older interface, which is still used for pooling and batch normalisation. Its descriptors hold nothing.
#define SIM_DESCRIPTOR(kind)                                                                          \
  int cudnnCreate##kind##Descriptor(const int** descriptor) { return Answer(descriptor, +kVersion); } \
  int cudnnDestroy##kind##Descriptor() { return kSuccess; }                                           \
  int cudnnSet##kind##Descriptor() { return kSuccess; }                                               \
  int cudnnSet##kind##NdDescriptor() { return kSuccess; }
#define SIM_ROUTINE(name) \
  int cudnn##name(const Handle* handle) { return Launch(handle); }

SIM_DESCRIPTOR(Activation)
SIM_DESCRIPTOR(Convolution)
SIM_DESCRIPTOR(Filter)
SIM_DESCRIPTOR(Pooling)
SIM_DESCRIPTOR(Tensor)
int cudnnSetConvolutionGroupCount() { return kSuccess; }
int cudnnSetConvolutionMathType() { return kSuccess; }

SIM_ROUTINE(BatchNormalizationBackward)
SIM_ROUTINE(BatchNormalizationBackwardEx)
SIM_ROUTINE(BatchNormalizationForwardInference)
SIM_ROUTINE(BatchNormalizationForwardTraining)
SIM_ROUTINE(BatchNormalizationForwardTrainingEx)
SIM_ROUTINE(PoolingBackward)
SIM_ROUTINE(PoolingForward)
SIM_ROUTINE(TransformTensor)

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*,
                                                             size_t* bytes) {
  return Answer<size_t>(bytes, 0);
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*, void*, void*,
                                                      size_t* bytes) {
  return Answer<size_t>(bytes, 0);
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*, size_t* bytes) {
  return Answer<size_t>(bytes, 0);
}

}  // extern "C"
