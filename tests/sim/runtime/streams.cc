// Streams, events and graphs.
#include "tests/sim/runtime/runtime.h"

namespace sim::runtime::api {

cudaError_t StreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return InContext(&Driver::StreamCreateWithPriority, stream, flags, priority);
}

cudaError_t StreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return StreamCreateWithPriority(stream, flags, 0);
}

cudaError_t StreamCreate(cudaStream_t* stream) { return StreamCreateWithFlags(stream, 0); }
cudaError_t StreamDestroy(cudaStream_t stream) { return InContext(&Driver::StreamDestroy, stream); }
cudaError_t StreamQuery(cudaStream_t stream) { return InContext(&Driver::StreamQuery, stream); }
cudaError_t StreamSynchronize(cudaStream_t stream) { return InContext(&Driver::StreamSynchronize, stream); }

cudaError_t StreamGetPriority(cudaStream_t stream, int* priority) {
  return InContext(&Driver::StreamGetPriority, stream, priority);
}

cudaError_t StreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return InContext(&Driver::StreamGetFlags, stream, flags);
}

cudaError_t StreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return InContext(&Driver::StreamWaitEvent, stream, event, flags);
}

cudaError_t LaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return InContext(&Driver::LaunchHostFunc, stream, function, argument);
}

cudaError_t StreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* argument, unsigned) {
  if (const cudaError_t error = StreamQuery(stream)) return error;
  callback(stream, cudaSuccess, argument);
  return cudaSuccess;
}

// Events.

cudaError_t EventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return InContext(&Driver::EventCreate, event, flags);
}

cudaError_t EventCreate(cudaEvent_t* event) { return EventCreateWithFlags(event, 0); }
cudaError_t EventDestroy(cudaEvent_t event) { return WithoutContext(&Driver::EventDestroy, event); }
cudaError_t EventQuery(cudaEvent_t event) { return WithoutContext(&Driver::EventQuery, event); }
cudaError_t EventSynchronize(cudaEvent_t event) { return WithoutContext(&Driver::EventSynchronize, event); }
cudaError_t EventRecord(cudaEvent_t event, cudaStream_t stream) {
  return InContext(&Driver::EventRecord, event, stream);
}
cudaError_t EventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return EventRecord(event, stream);
}

cudaError_t EventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return WithoutContext(&Driver::EventElapsedTime, milliseconds, start, end);
}

cudaError_t IpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return InContext(&Driver::IpcGetEventHandle, As<CUipcEventHandle>(handle), event);
}

cudaError_t IpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t handle) {
  return InContext(&Driver::IpcOpenEventHandle, event, __builtin_bit_cast(CUipcEventHandle, handle));
}

// Capture.

cudaError_t StreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return InContext(&Driver::StreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}

cudaError_t StreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return InContext(&Driver::StreamEndCapture, stream, graph);
}

cudaError_t StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                 cudaGraph_t* graph, const cudaGraphNode_t** dependencies, size_t* count) {
  cuuint64_t capture_id = 0;
  const cudaError_t result = InContext(&Driver::StreamGetCaptureInfo, stream, As<CUstreamCaptureStatus>(status),
                                       &capture_id, graph, dependencies, count);
  if (id) *id = capture_id;
  return result;
}

cudaError_t StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id) {
  return StreamGetCaptureInfo(stream, status, id, nullptr, nullptr, nullptr);
}

cudaError_t StreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return StreamGetCaptureInfo(stream, status, nullptr);
}

cudaError_t ThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return WithoutContext(&Driver::ThreadExchangeStreamCaptureMode, As<CUstreamCaptureMode>(mode));
}

// Graphs.

cudaError_t GraphCreate(cudaGraph_t* graph, unsigned flags) { return InContext(&Driver::GraphCreate, graph, flags); }
cudaError_t GraphDestroy(cudaGraph_t graph) { return InContext(&Driver::GraphDestroy, graph); }
cudaError_t GraphExecDestroy(cudaGraphExec_t executable) { return InContext(&Driver::GraphExecDestroy, executable); }
cudaError_t DeviceGraphMemTrim(int device) { return WithoutContext(&Driver::DeviceGraphMemTrim, device); }

cudaError_t GraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return InContext(&Driver::GraphGetNodes, graph, nodes, count);
}

cudaError_t GraphAddMemAllocNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                                 size_t count, cudaMemAllocNodeParams* parameters) {
  return InContext(&Driver::GraphAddMemAllocNode, node, graph, dependencies, count,
                   As<CUDA_MEM_ALLOC_NODE_PARAMS>(parameters));
}

cudaError_t GraphAddMemFreeNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                                size_t count, void* pointer) {
  return InContext(&Driver::GraphAddMemFreeNode, node, graph, dependencies, count, AddressOf(pointer));
}

cudaError_t GraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return InContext(&Driver::GraphInstantiateWithFlags, executable, graph, flags);
}

cudaError_t GraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return InContext(&Driver::GraphUpload, executable, stream);
}

cudaError_t GraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return InContext(&Driver::GraphLaunch, executable, stream);
}

cudaError_t DeviceGetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute, void* value) {
  return WithoutContext(&Driver::DeviceGetGraphMemAttribute, device, static_cast<CUgraphMem_attribute>(attribute),
                        value);
}

cudaError_t DeviceSetGraphMemAttribute(int device, cudaGraphMemAttributeType attribute, void* value) {
  return WithoutContext(&Driver::DeviceSetGraphMemAttribute, device, static_cast<CUgraphMem_attribute>(attribute),
                        value);
}

#if CUDART_VERSION >= 12000
cudaError_t StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                 cudaGraph_t* graph, const cudaGraphNode_t** dependencies,
                                 const cudaGraphEdgeData** edges, size_t* count) {
  if (edges) *edges = nullptr;
  return StreamGetCaptureInfo(stream, status, id, graph, dependencies, count);
}

cudaError_t GraphAddNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies, size_t count,
                         cudaGraphNodeParams* parameters) {
  return InContext(&Driver::GraphAddNode, node, graph, dependencies, count, As<CUgraphNodeParams>(parameters));
}

cudaError_t GraphAddNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* dependencies,
                         const cudaGraphEdgeData*, size_t count, cudaGraphNodeParams* parameters) {
  return GraphAddNode(node, graph, dependencies, count, parameters);
}

cudaError_t GraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return GraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t GraphInstantiateWithParams(cudaGraphExec_t* executable, cudaGraph_t graph,
                                       cudaGraphInstantiateParams* parameters) {
  return InContext(&Driver::GraphInstantiateWithParams, executable, graph,
                   As<CUDA_GRAPH_INSTANTIATE_PARAMS>(parameters));
}
#else
cudaError_t GraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, cudaGraphNode_t*, char*, size_t) {
  return GraphInstantiateWithFlags(executable, graph, 0);
}
#endif

}  // namespace sim::runtime::api
