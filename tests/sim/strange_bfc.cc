// A program whose allocator has BFC's name, and a layout that no release has had: its members differ, and with
// EXTRA_METHOD its virtual table does too.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <memory>

namespace tsl {

class BFCAllocator {
 public:
  explicit BFCAllocator(size_t bytes) { cudaMalloc(&region_, bytes); }
  virtual ~BFCAllocator() { cudaFree(region_); }
  virtual const char* Name() { return "GPU_0_bfc"; }
  virtual void* AllocateRaw(size_t alignment, size_t bytes) { return AllocateRaw(alignment, bytes, "\1"); }
  virtual void* AllocateRaw(size_t, size_t bytes, const char*) {
    return static_cast<char*>(region_) + (used_ += bytes) - bytes;
  }
#ifdef EXTRA_METHOD
  virtual size_t Reserve(size_t bytes) { return used_ += bytes; }
  virtual size_t Release(size_t bytes) { return used_ -= bytes; }
#endif
  virtual void DeallocateRaw(void*) { ++frees_; }
  virtual bool TracksAllocationSizes() { return true; }
  virtual bool AllocatesOpaqueHandle() { return false; }
  virtual size_t RequestedSize(void*) { return used_; }
  virtual size_t AllocatedSize(void*) { return used_; }
  virtual size_t AllocationId(void*) { return frees_; }
  virtual size_t AllocatedSizeSlow(void*) { return used_; }
  virtual void GetStats() { printf("%zu bytes, %zu frees\n", used_, frees_); }

 private:
  void* region_ = nullptr;
  size_t used_ = 0;
  size_t frees_ = 0;
};

}  // namespace tsl

std::unique_ptr<tsl::BFCAllocator> allocator;

void Use(tsl::BFCAllocator* known) {
  tsl::BFCAllocator* volatile pool = known;  // so that the calls are virtual
  for (int i = 0; i < 3; ++i) pool->DeallocateRaw(pool->AllocateRaw(64, 1000));
  pool->GetStats();
}

int main() {
  allocator = std::make_unique<tsl::BFCAllocator>(64 << 20);
  Use(allocator.get());
}
