#include "frameworks/frameworks.h"
#include "frameworks/settings.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"cupy", "cupyx"};

constexpr FrameRule kFrames[] = {{"cupy/_creation/from_data.py", "", {kUnknown, kCopiesIn}}};

constexpr Library kLibraries[] = {{"/cupy/", "CuPy", true}, {"/cupy_backends/", "CuPy", true}};

constexpr Spelling kSpellings[] = {
    {"fix.data_on_host", "Keep the data in NumPy arrays, and call cupy.asarray on one batch at a time."},
    {"fix.choose_gpu_first", "Call cupy.cuda.Device(local_rank).use() before anything else touches CUDA."},
    {"fix.stop_keeping", "Stop keeping these arrays, or move them to the host with cupy.asnumpy."},
};

class CuPyAllocator final : public Allocator {
 public:
  constexpr CuPyAllocator() : Allocator({}) {}

  Message cap_place(const Adviser& adviser) const override {
    return spelled("{?0 the pool's set_limit call or |}CUPY_GPU_MEMORY_LIMIT",
                   adviser.setting("CUPY_GPU_MEMORY_LIMIT").empty());
  }

  void advise_on_drivers_pool(Adviser& adviser) const override {
    adviser.suggest(
        spelled("Call cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc) first, so that the driver can join "
                "holes (not replayed)."));
  }

  bool release_idle(Adviser& adviser, const RecordedPool&, const Message& reason) const override {
    adviser.suggest(spelled("Call cupy.get_default_memory_pool().free_all_blocks() {0}{1}.",
                            before_the_call(adviser.job.request), reason));
    return true;
  }
};

constinit const CuPyAllocator kAllocator;

}  // namespace

const Framework kCuPy{.name = "cupy",
                      .title = "CuPy",
                      .packages = kPackages,
                      .frames = kFrames,
                      .libraries = kLibraries,
                      .out_of_memory_error = "OutOfMemoryError",
                      .spellings = kSpellings,
                      .allocator = &kAllocator};

}  // namespace whyoom::frameworks
