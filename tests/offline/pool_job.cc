#include "tests/offline/pool_job.h"

#include <utility>

namespace whyoom {
namespace {

constexpr uint32_t kPid = 100;

trace::Process recorded_process() {
  trace::Process process;
  process.set_pid(kPid);
  process.set_recorder_version("test");
  return process;
}

}  // namespace

PoolJob::PoolJob(const std::string& framework, const std::string& version, bool integrated)
    : builder_(recorded_process()) {
  note([&](trace::Note& note) {
    note.mutable_device()->set_total_bytes(kCard);
    note.mutable_device()->set_integrated(integrated);
  });
  note([&](trace::Note& note) {
    note.mutable_framework()->set_name(framework);
    note.mutable_framework()->set_version(version);
  });
  pool_ = builder_.heap(0, trace::DEVICE, framework);
  at("train.py", 1);
  sample();
}

void PoolJob::set(const std::string& name, const std::string& value) {
  note([&](trace::Note& note) {
    note.mutable_setting()->set_name(name);
    note.mutable_setting()->set_value(value);
  });
}

void PoolJob::policy(uint64_t limit, bool grows, bool partitioned) {
  note([&](trace::Note& note) {
    trace::PoolPolicy& policy = *note.mutable_pool_policy();
    policy.set_heap(pool_);
    policy.set_limit(limit);
    policy.set_grows(grows);
    policy.set_partitioned(partitioned);
  });
}

void PoolJob::at(const std::string& file, uint32_t line, const std::string& source, const std::string& op) {
  trace::Label label;
  label.set_op(op);
  site_ = builder_.site(std::vector<importers::NamedFrame>{{"train", file, line}}, label);
  if (source.empty()) return;
  note([&](trace::Note& note) {
    note.mutable_source_line()->set_file(file);
    note.mutable_source_line()->set_line(line);
    note.mutable_source_line()->set_text(source);
  });
}

void PoolJob::event(EventKind kind, uint64_t address, uint64_t bytes) {
  if (kind == EventKind::SEGMENT_ALLOC) reserved_ += bytes;
  if (kind == EventKind::SEGMENT_FREE) reserved_ -= bytes;
  builder_.add(Event{kind, pool_, site_, 0, 0, 1, ++time_, address, bytes, bytes});
}

uint64_t PoolJob::grow(uint64_t bytes) {
  event(EventKind::SEGMENT_ALLOC, next_address_, bytes);
  return std::exchange(next_address_, next_address_ + bytes);
}

uint64_t PoolJob::block(uint64_t address, uint64_t bytes) {
  event(EventKind::ALLOC, address, bytes);
  return address;
}

void PoolJob::sample() {
  note([&](trace::Note& note) {
    trace::Sample& sample = *note.mutable_sample();
    sample.set_free_bytes(kCard - kContext - reserved_);
    sample.set_settled(true);
    sample.set_has_context(true);
    sample.set_has_processes(true);
    sample.add_pid(kPid);
    sample.add_process_bytes(kContext + reserved_);
  });
}

Investigation PoolJob::refuse(uint16_t heap, uint64_t bytes, uint64_t limit) {
  sample();
  note([&](trace::Note& note) {
    trace::Refusal& refusal = *note.mutable_refusal();
    refusal.set_heap(heap);
    refusal.set_requested(bytes);
    refusal.set_growth(bytes);
    refusal.set_site(site_);
    refusal.set_thread(1);
    refusal.set_limit(limit);
    refusal.set_error(limit == 0 ? 2 : 0);
  });
  return end(1);
}

Investigation PoolJob::fail(uint64_t bytes, uint64_t limit) { return refuse(pool_, bytes, limit); }

Investigation PoolJob::fail_outside(uint64_t bytes, int device) {
  return refuse(builder_.heap(device, device == kHost ? trace::PINNED : trace::DEVICE, ""), bytes, 0);
}

Investigation PoolJob::succeed() { return end(0); }

Investigation PoolJob::end(int status) {
  note([&](trace::Note& note) { note.mutable_exit()->set_status(status); });
  return investigate_member({{}, [this] { return std::move(builder_).finish("job.whyoom"); }}, {});
}

}  // namespace whyoom
