// Streams, events and capture. Work finishes at once, or with --lazy-events at the next synchronize.
#include <list>

#include "tests/sim/driver/driver.h"

struct CUevent_st {
  std::atomic<uint64_t> epoch = 0;
  std::atomic<sim::driver::Capture*> capture = nullptr;
};

namespace sim::driver {
namespace {

constexpr uint32_t kLegacyStreamId = 7;
std::atomic<uint32_t> last_stream_id = kLegacyStreamId;
std::atomic<uint64_t> epoch = 1;  // Counts synchronizes.

CUstream_st legacy_stream{.id = kLegacyStreamId};
thread_local CUstream_st per_thread_stream;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

Capture* IfActive(Capture* capture) { return capture && capture->active ? capture : nullptr; }

}  // namespace

CUstream_st& ResolveStream(CUstream stream) {
  if (!stream) stream = Call::Current().per_thread_stream() ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (stream == CU_STREAM_LEGACY) return legacy_stream;
  if (stream != CU_STREAM_PER_THREAD) return *stream;
  if (!per_thread_stream.id) per_thread_stream.id = ++last_stream_id;
  return per_thread_stream;
}

CUcontext ContextOf(CUstream stream) {
  CUcontext context = ResolveStream(stream).context;
  return context ? context : CurrentContext();
}

Capture* CaptureOf(CUstream stream) { return IfActive(ResolveStream(stream).capture); }

CUresult CheckNoCapture() {
  CUresult result = CUDA_SUCCESS;
  for (Capture& capture : Global<std::list<Capture>>()) {
    if (!capture.active || capture.mode != CU_STREAM_CAPTURE_MODE_GLOBAL || capture_mode != capture.mode) continue;
    capture.spoiled = true;
    result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return result;
}

CUresult Synchronize() {
  ++epoch;
  const Lock lock;
  ReleasePoolSurplus();
  return CUDA_SUCCESS;
}

namespace api {

CUresult StreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  if (const CUresult error = CheckContext()) return error;
  if (!stream) return CUDA_ERROR_INVALID_VALUE;
  return Answer(stream, new CUstream_st{CurrentContext(), ++last_stream_id, flags, priority});
}

CUresult StreamCreate(CUstream* stream, unsigned flags) { return StreamCreateWithPriority(stream, flags, 0); }

CUresult StreamDestroy(CUstream stream) {
  if (!ResolveStream(stream).context) return CUDA_ERROR_INVALID_HANDLE;
  delete stream;
  return CUDA_SUCCESS;
}

CUresult StreamGetCtx(CUstream stream, CUcontext* context) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  return Answer(context, ContextOf(stream));
}

CUresult StreamGetCtx(CUstream stream, CUcontext* context, CUgreenCtx* green_context) {
  if (green_context) *green_context = nullptr;
  return StreamGetCtx(stream, context);
}

CUresult StreamGetDevice(CUstream stream, CUdevice* device) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  return Answer(device, ContextOf(stream)->device);
}

CUresult StreamGetId(CUstream stream, unsigned long long* id) { return Answer(id, ResolveStream(stream).id); }
CUresult StreamGetFlags(CUstream stream, unsigned* flags) { return Answer(flags, ResolveStream(stream).flags); }
CUresult StreamGetPriority(CUstream stream, int* priority) { return Answer(priority, ResolveStream(stream).priority); }

CUresult StreamQuery(CUstream stream) {
  return CaptureOf(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CheckContext(ContextOf(stream));
}

CUresult StreamSynchronize(CUstream stream) {
  if (const CUresult error = StreamQuery(stream)) return error;
  return Synchronize();
}

CUresult StreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  if (Capture* capture = IfActive(event->capture)) ResolveStream(stream).capture = capture;
  return CUDA_SUCCESS;
}

CUresult LaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  if (Capture* capture = CaptureOf(stream)) {
    CaptureWork(*capture);
  } else {
    function(argument);
  }
  return CUDA_SUCCESS;
}

CUresult StreamAddCallback(CUstream stream, CUstreamCallback callback, void* argument, unsigned) {
  if (const CUresult error = StreamQuery(stream)) return error;
  callback(stream, CUDA_SUCCESS, argument);
  return CUDA_SUCCESS;
}

CUresult EventCreate(CUevent* event, unsigned) {
  if (const CUresult error = CheckContext()) return error;
  return event ? Answer(event, new CUevent_st) : CUDA_ERROR_INVALID_VALUE;
}

CUresult EventDestroy(CUevent event) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  delete event;
  return CUDA_SUCCESS;
}

CUresult EventRecord(CUevent event, CUstream stream) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  event->epoch.store(epoch, std::memory_order_relaxed);
  event->capture.store(CaptureOf(stream), std::memory_order_release);
  return CUDA_SUCCESS;
}

CUresult EventRecordWithFlags(CUevent event, CUstream stream, unsigned) { return EventRecord(event, stream); }

CUresult EventQuery(CUevent event) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  return GetOptions().lazy_events && event->epoch == epoch ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult EventSynchronize(CUevent event) { return event ? Synchronize() : CUDA_ERROR_INVALID_HANDLE; }

CUresult EventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  if (const CUresult error = EventQuery(start)) return error;
  if (const CUresult error = EventQuery(end)) return error;
  return Answer(milliseconds, 0);
}

// An event from another process is always complete, so its handle carries nothing.
CUresult IpcGetEventHandle(CUipcEventHandle* handle, CUevent) { return Answer(handle, {}); }
CUresult IpcOpenEventHandle(CUevent* event, CUipcEventHandle) { return EventCreate(event, 0); }

CUresult StreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode*, const CUgraphEdgeData*, size_t,
                                   CUstreamCaptureMode mode) {
  if (&ResolveStream(stream) == &legacy_stream) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (CaptureOf(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  const Lock lock;
  // Kept for good, since events and joined streams point to it.
  auto& captures = Global<std::list<Capture>>();
  Capture& capture = captures.emplace_back();
  capture.id = captures.size();
  capture.mode = mode;
  capture.graph = graph ? graph : NewGraph();
  ResolveStream(stream).capture = &capture;
  return CUDA_SUCCESS;
}

CUresult StreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return StreamBeginCaptureToGraph(stream, nullptr, nullptr, nullptr, 0, mode);
}

CUresult StreamEndCapture(CUstream stream, CUgraph* graph) {
  Capture* capture = CaptureOf(stream);
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  capture->active = false;
  return capture->spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : Answer(graph, capture->graph);
}

CUresult StreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                              const CUgraphNode** dependencies, const CUgraphEdgeData** edges, size_t* count) {
  const Capture* capture = CaptureOf(stream);
  if (capture && id) *id = capture->id;
  if (capture && graph) *graph = capture->graph;
  if (dependencies) *dependencies = nullptr;
  if (edges) *edges = nullptr;
  if (count) *count = 0;
  return Answer(status, capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult StreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                              const CUgraphNode** dependencies, size_t* count) {
  return StreamGetCaptureInfo(stream, status, id, graph, dependencies, nullptr, count);
}

CUresult StreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
  return StreamGetCaptureInfo(stream, status, id, nullptr, nullptr, nullptr);
}

CUresult StreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return StreamGetCaptureInfo(stream, status, nullptr);
}

CUresult ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  if (!mode) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

}  // namespace api
}  // namespace sim::driver
