#include "interpose/pools/pytorch/modules.h"

#include <array>

#include "interpose/pools/pytorch/hooks.h"
#include "interpose/pools/pytorch/module_names.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::pytorch {
namespace {

// at::RecordFunctionCallback.
struct Callback {
  static constexpr int kOpScope = 0, kBackwardScope = 1;

  Handle (*start)(const void*);
  void (*end)(const void*, void*) = nullptr;
  double sampling = 1;
  std::array<bool, 10> scopes{};
  std::array<bool, 3> needs{};
};

// A shared_ptr; an intrusive_ptr fills only the first word.
struct NodePointer {
  uint64_t* node;
  uint32_t* control;
  ~NodePointer() {}  // NOLINT(modernize-use-equals-default)
};

// The site of each autograd node, by a hash of its thread and number. An entry also holds a check of those, so one
// that was overwritten gives no answer.
constexpr size_t kNodesRemembered = 1 << 18;
using NodeSites = std::array<std::atomic<uint64_t>, kNodesRemembered>;

constinit NodeSites* node_sites = nullptr;
constinit bool nodes_count_inside = false;
uint64_t (*next_node_number)() = nullptr;
uint64_t (*torch_thread_id)() = nullptr;
NodePointer (*current_node)() = nullptr;

[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
  uint32_t module;
  uint32_t forward;
} work_sites{};

std::atomic<uint64_t>& entry_of(uint64_t thread, uint64_t number) {
  return (*node_sites)[(mix_hash(0, thread) + number) % kNodesRemembered];
}

uint64_t check_of(uint64_t thread, uint64_t number) { return (thread << 24 ^ number / kNodesRemembered) << 32; }

// The last op to start before a node is made is the one that makes it.
Handle on_op(const void* /*op*/) {
  recorder::guarded([] {
    work_sites.module = running_module_site();
    const uint64_t thread = torch_thread_id();
    const uint64_t number = next_node_number();
    entry_of(thread, number)
        .store(check_of(thread, number) | recorder::this_thread().capture_caller().site, std::memory_order_relaxed);
  });
  return {};
}

Handle on_node(const void* /*node*/) {
  work_sites = {};
  const NodePointer held = current_node();
  if (held.node == nullptr) return {};
  // The number follows the vtable and the counts. A depth, a flag and the thread follow it.
  const uint64_t* fields = held.node + (nodes_count_inside ? 2 : 3);
  const uint64_t entry = entry_of(fields[3], fields[0]).load(std::memory_order_relaxed);
  if ((entry & ~uint64_t{UINT32_MAX}) == check_of(fields[3], fields[0]))
    work_sites.forward = static_cast<uint32_t>(entry);
  // The engine holds the node too, so this reference is never the last.
  if (nodes_count_inside) {
    __atomic_fetch_sub(held.node + 1, 1, __ATOMIC_ACQ_REL);
  } else {
    __atomic_fetch_sub(held.control + 2, 1, __ATOMIC_ACQ_REL);
  }
  return {};
}

}  // namespace

bool hook_modules(bool counted_inside) {
  const LoadedLibrary torch("libtorch_cpu.so");
  const auto add = torch.symbol<uint64_t (*)(Callback)>("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
  next_node_number = torch.symbol<uint64_t (*)()>("_ZN2at15sequence_number4peekEv");
  torch_thread_id = torch.symbol<uint64_t (*)()>("_ZN2at14RecordFunction15currentThreadIdEv");
  current_node = torch.symbol<NodePointer (*)()>("_ZN5torch8autograd16get_current_nodeEv");
  if (add == nullptr || next_node_number == nullptr || torch_thread_id == nullptr || current_node == nullptr)
    return false;
  nodes_count_inside = counted_inside;
  node_sites = new NodeSites{};
  for (const auto& [start, scope] : {std::pair(&on_op, Callback::kOpScope), {&on_node, Callback::kBackwardScope}}) {
    Callback callback{start};
    callback.scopes[scope] = true;
    add(callback);
  }
  return true;
}

uint32_t module_origin(bool in_backward) {
  return work_sites.module != 0 || !in_backward ? work_sites.module : work_sites.forward;
}

}  // namespace whyoom::interpose::pytorch
