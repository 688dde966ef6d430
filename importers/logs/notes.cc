#include "importers/logs/notes.h"

namespace whyoom::importers::logs {
namespace {

uint32_t add_site(TraceBuilder& builder, const Failure& failure) {
  std::vector<NamedFrame> frames;
  for (auto logged = failure.traceback.frames.rbegin(); logged != failure.traceback.frames.rend(); ++logged) {
    frames.push_back(logged->frame);
    if (logged->source.empty()) continue;
    builder.note(0, [&](trace::Note& note) {
      trace::SourceLine& line = *note.mutable_source_line();
      line.set_file(logged->frame.file);
      line.set_line(logged->frame.line);
      line.set_text(logged->source);
    });
  }
  trace::Label label;
  label.set_op(failure.op);
  label.set_function(failure.function);
  return builder.site(frames, label);
}

}  // namespace

uint16_t add_heap(TraceBuilder& builder, const Failure& failure) {
  const int device = device_of(failure);
  return builder.heap(device, device == kHost ? trace::PINNED : trace::DEVICE,
                      by_pool(failure) ? failure.framework : "", failure.pool);
}

void add_card(TraceBuilder& builder, const Failure& failure, trace::Device card) {
  if (device_of(failure) == kHost) return;
  card.set_ordinal(device_of(failure));
  if (card.name().empty()) card.set_name(failure.card_name);
  if (card.total_bytes() == 0) card.set_total_bytes(failure.total);
  builder.note(0, [&](trace::Note& note) { *note.mutable_device() = card; });
}

void add_statement(TraceBuilder& builder, const Failure& failure, uint64_t time) {
  builder.note(time, [&](trace::Note& note) {
    trace::Statement& stated = *note.mutable_statement() = failure.stated;
    stated.set_device(device_of(failure));
    stated.set_device_unnamed(!failure.device);
    stated.set_limit(failure.limit);
  });
}

void add_refusal(TraceBuilder& builder, const Failure& failure, uint16_t heap, uint64_t time) {
  trace::Refusal refusal;
  refusal.set_heap(heap);
  if (failure.request) refusal.set_requested(failure.request->bytes);
  refusal.set_site(add_site(builder, failure));
  if (failure.shape) refusal.set_tensor(builder.tensor(failure.dtype, *failure.shape));
  refusal.set_call(failure.call);
  refusal.set_error(failure.error);
  refusal.set_error_name(failure.error_name);
  refusal.set_limit(failure.limit);
  builder.note(time, [&](trace::Note& note) { *note.mutable_refusal() = refusal; });
}

}  // namespace whyoom::importers::logs
