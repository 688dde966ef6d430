// The private link between the stand-in driver and the stand-in CUPTI.
#pragma once

#include <atomic>
#include <cstdint>

struct CUctx_st;

namespace sim {

// A context starts with its device.
inline int DeviceOfContext(const CUctx_st* context) { return *reinterpret_cast<const int*>(context); }

struct TracedCall {
  const char* name;
  uint32_t id;
  const void* parameters;
  int result = 0;
  uint32_t correlation = 0;
  uint64_t subscriber_data = 0;
};

enum class ResourceEvent { kContextCreated, kContextDestroying, kModuleLoaded, kModuleUnloading };

class Tracer {
 public:
  // False inside a callback, where CUPTI's guide forbids driver calls. It may wait for other threads' callbacks.
  virtual bool AdmitCall() = 0;
  virtual void Enter(TracedCall& call, CUctx_st* context) = 0;
  virtual void Exit(TracedCall& call, CUctx_st* context) = 0;
  virtual void Resource(ResourceEvent event, CUctx_st* context, uint32_t module) = 0;
  virtual void Kernel(const TracedCall& launch, const char* name, int device, uint32_t stream) = 0;

 protected:
  ~Tracer() = default;
};

// The driver exports the slot under this name, so two versions of CUPTI in one process compete for it.
using TracerSlot = std::atomic<Tracer*>;
constexpr char kTracerSlotSymbol[] = "sim_tracer_slot";

}  // namespace sim
