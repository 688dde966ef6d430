// Graphs. An allocation node has an address from the start, and memory from the first upload or launch. All graphs of
// a device share that memory, and it stays until it is trimmed.
#include <algorithm>
#include <list>

#include "tests/sim/driver/driver.h"

struct CUgraphNode_st {
  CUgraphNodeType type;
  int device = 0;
  uint64_t address = 0;
  uint64_t bytes = 0;
};

// Nodes run in the order in which they were added.
struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  std::list<CUgraphNode_st> nodes;
  bool frees_on_launch;
};

namespace sim::driver {
namespace {

struct GraphMemory {
  uint64_t reserved = 0;
  uint64_t reserved_high = 0;
  uint64_t live = 0;  // Allocated by a launch and not yet freed.
  uint64_t used_high = 0;
};

GraphMemory& MemoryOf(int device) { return Global<std::array<GraphMemory, kMaxCards>>()[device]; }

// Allocation nodes by address. The addresses are never reused, since a launch may outlive its graph.
using Allocations = std::map<uint64_t, CUgraphNode_st>;

CUresult AddNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode_st& node) {
  CUgraphNode added = &graph->nodes.emplace_back(node);
  if (handle) *handle = added;
  return node.address ? Record(Op::kOther, Kind::kGraph, node.device, node.address, node.bytes) : CUDA_SUCCESS;
}

CUresult AddWork(CUgraphNode* handle, CUgraph graph, CUgraphNodeType type) {
  const Lock lock;
  return graph ? AddNode(handle, graph, {type}) : CUDA_ERROR_INVALID_VALUE;
}

CUresult AddAllocation(CUgraphNode* handle, CUgraph graph, int device, uint64_t bytes, CUdeviceptr* address) {
  if (!graph || !IsDevice(device) || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  *address = TakeAddresses(device, bytes, kAlignment);
  if (!*address) return Refuse(Kind::kGraph, device, bytes);
  return AddNode(handle, graph,
                 Global<Allocations>()[*address] = {CU_GRAPH_NODE_TYPE_MEM_ALLOC, device, *address, bytes});
}

CUresult AddFree(CUgraphNode* handle, CUgraph graph, uint64_t address) {
  const auto allocation = Global<Allocations>().find(address);
  if (!graph || allocation == Global<Allocations>().end()) return CUDA_ERROR_INVALID_VALUE;
  CUgraphNode_st node = allocation->second;
  node.type = CU_GRAPH_NODE_TYPE_MEM_FREE;
  return AddNode(handle, graph, node);
}

bool IsLive(const CUgraphNode_st& node) { return AllBlocks().contains(node.address); }

uint64_t PeakDuring(const CUgraphExec_st& executable, int device) {
  uint64_t live = MemoryOf(device).live;
  uint64_t peak = live;
  for (const CUgraphNode_st& node : executable.nodes) {
    if (node.device != device) continue;
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && !IsLive(node)) live += node.bytes;
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_FREE) live -= std::min(live, node.bytes);
    peak = std::max(peak, live);
  }
  return peak;
}

CUresult Reserve(const CUgraphExec_st& executable) {
  for (int device = 0; IsDevice(device); ++device) {
    GraphMemory& memory = MemoryOf(device);
    const uint64_t needed = RoundUp(PeakDuring(executable, device), kPoolChunk);
    if (needed <= memory.reserved) continue;
    const uint64_t growth = needed - memory.reserved;
    if (!Charge(device, growth)) return Refuse(Kind::kGraph, device, growth);
    memory.reserved = needed;
    memory.reserved_high = std::max(memory.reserved_high, needed);
    Record(Op::kAlloc, Kind::kGraph, device, 0, growth);
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUgraph NewGraph() { return new CUgraph_st; }

void CaptureWork(Capture& capture) {
  const Lock lock;
  AddNode(nullptr, capture.graph, {CU_GRAPH_NODE_TYPE_KERNEL});
}

CUresult CaptureAllocation(Capture& capture, int device, uint64_t bytes, CUdeviceptr* address) {
  return AddAllocation(nullptr, capture.graph, device, bytes, address);
}

CUresult CaptureFree(Capture& capture, uint64_t address) { return AddFree(nullptr, capture.graph, address); }

void ReturnToGraphs(const Block& block) { MemoryOf(block.device).live -= block.bytes; }

namespace api {

CUresult GraphCreate(CUgraph* graph, unsigned) { return graph ? Answer(graph, NewGraph()) : CUDA_ERROR_INVALID_VALUE; }

CUresult GraphDestroy(CUgraph graph) {
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  delete graph;
  return CUDA_SUCCESS;
}

CUresult GraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (!graph || !count) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  auto node = graph->nodes.begin();
  for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = &*node++;
  return CUDA_SUCCESS;
}

CUresult GraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return node ? Answer(type, node->type) : CUDA_ERROR_INVALID_VALUE;
}

CUresult GraphAddMemAllocNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  if (!parameters) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  return AddAllocation(node, graph, DeviceAt(parameters->poolProps.location), parameters->bytesize, &parameters->dptr);
}

CUresult GraphAddMemFreeNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t, CUdeviceptr address) {
  const Lock lock;
  return AddFree(node, graph, address);
}

CUresult GraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t, CUgraphNodeParams* parameters) {
  if (!graph || !parameters) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  if (parameters->type == CU_GRAPH_NODE_TYPE_MEM_FREE) return AddFree(node, graph, parameters->free.dptr);
  if (parameters->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) return AddNode(node, graph, {parameters->type});
  auto& allocation = parameters->alloc;
  return AddAllocation(node, graph, DeviceAt(allocation.poolProps.location), allocation.bytesize, &allocation.dptr);
}

CUresult GraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, const CUgraphEdgeData*,
                      size_t count, CUgraphNodeParams* parameters) {
  return GraphAddNode(node, graph, dependencies, count, parameters);
}

// XLA builds its graphs node by node. Their parameters mean nothing here.
CUresult GraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                            const CUDA_KERNEL_NODE_PARAMS*) {
  return AddWork(node, graph, CU_GRAPH_NODE_TYPE_KERNEL);
}

CUresult GraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t, const CUDA_MEMCPY3D*,
                            CUcontext) {
  return AddWork(node, graph, CU_GRAPH_NODE_TYPE_MEMCPY);
}

CUresult GraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                            const CUDA_MEMSET_NODE_PARAMS*, CUcontext) {
  return AddWork(node, graph, CU_GRAPH_NODE_TYPE_MEMSET);
}

CUresult GraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t, CUgraph) {
  return AddWork(node, graph, CU_GRAPH_NODE_TYPE_GRAPH);
}

CUresult GraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t) {
  return AddWork(node, graph, CU_GRAPH_NODE_TYPE_EMPTY);
}

CUresult GraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID, const CUkernelNodeAttrValue*) {
  return CUDA_SUCCESS;
}
CUresult GraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) { return CUDA_SUCCESS; }
CUresult GraphExecMemcpyNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_MEMCPY3D*, CUcontext) {
  return CUDA_SUCCESS;
}
CUresult GraphExecMemsetNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_MEMSET_NODE_PARAMS*, CUcontext) {
  return CUDA_SUCCESS;
}
CUresult GraphExecChildGraphNodeSetParams(CUgraphExec, CUgraphNode, CUgraph) { return CUDA_SUCCESS; }
CUresult GraphExecNodeSetParams(CUgraphExec, CUgraphNode, CUgraphNodeParams*) { return CUDA_SUCCESS; }

CUresult GraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  if (!executable || !graph) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  *executable = new CUgraphExec_st{graph->nodes, (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0};
  return CUDA_SUCCESS;
}

CUresult GraphInstantiate(CUgraphExec* executable, CUgraph graph, CUgraphNode*, char*, size_t) {
  return GraphInstantiateWithFlags(executable, graph, 0);
}

CUresult GraphUpload(CUgraphExec executable, CUstream stream) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  const Lock lock;
  return executable ? Reserve(*executable) : CUDA_ERROR_INVALID_VALUE;
}

CUresult GraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  if (!parameters) return CUDA_ERROR_INVALID_VALUE;
  CUresult result = GraphInstantiateWithFlags(executable, graph, parameters->flags);
  if (result == CUDA_SUCCESS && (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)) {
    result = GraphUpload(*executable, parameters->hUploadStream);
  }
  parameters->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return result;
}

CUresult GraphLaunch(CUgraphExec executable, CUstream stream) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  if (!executable) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  for (const CUgraphNode_st& node : executable->nodes) {
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || !IsLive(node)) continue;
    if (!executable->frees_on_launch) return CUDA_ERROR_INVALID_VALUE;
    FreeDevicePointer(node.address);
  }
  if (const CUresult error = Reserve(*executable)) return error;
  for (const CUgraphNode_st& node : executable->nodes) {
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_FREE) FreeDevicePointer(node.address);
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) continue;
    AllBlocks().emplace(node.address, Block{Kind::kGraph, node.device, node.bytes});
    GraphMemory& memory = MemoryOf(node.device);
    memory.live += node.bytes;
    memory.used_high = std::max(memory.used_high, RoundUp(memory.live, kPoolChunk));
  }
  return CUDA_SUCCESS;
}

CUresult GraphExecDestroy(CUgraphExec executable) {
  if (!executable) return CUDA_ERROR_INVALID_VALUE;
  delete executable;
  return CUDA_SUCCESS;
}

CUresult DeviceGraphMemTrim(CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  const Lock lock;
  GraphMemory& memory = MemoryOf(device);
  const uint64_t surplus = memory.reserved - RoundUp(memory.live, kPoolChunk);
  if (surplus == 0) return CUDA_SUCCESS;
  Refund(device, surplus);
  memory.reserved -= surplus;
  return Record(Op::kFree, Kind::kGraph, device, 0, surplus);
}

CUresult DeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void* value) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  const Lock lock;
  if (const CUresult error = CheckNoCapture()) return error;
  const GraphMemory& memory = MemoryOf(device);
  auto* bytes = static_cast<uint64_t*>(value);
  switch (attribute) {
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT:
      return Answer(bytes, RoundUp(memory.live, kPoolChunk));
    case CU_GRAPH_MEM_ATTR_USED_MEM_HIGH:
      return Answer(bytes, memory.used_high);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
      return Answer(bytes, memory.reserved);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH:
      return Answer(bytes, memory.reserved_high);
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult DeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void*) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  const Lock lock;
  GraphMemory& memory = MemoryOf(device);
  if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) {
    memory.used_high = RoundUp(memory.live, kPoolChunk);
  } else if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH) {
    memory.reserved_high = memory.reserved;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

}  // namespace api
}  // namespace sim::driver
